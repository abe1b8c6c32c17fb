package console

import (
	"crypto/rand"
	"crypto/sha256"
	"maps"
	"slices"
	"sync"
	"time"
)

const (
	// sessionLength is counted from the sign-in, so that a page that is left open does not keep its session for ever.
	sessionLength = 12 * time.Hour
	// With maxSessions, a sign-in ends the oldest.
	maxSessions = 1000
)

// session is one sign-in.
type session struct {
	name   string
	admin  Admin
	expiry time.Time
}

// tokenHash stands for a token, so that the time of a look-up says nothing of those that are valid.
type tokenHash = [sha256.Size]byte

// sessions are the sign-ins that have not ended. It is safe for concurrent use.
type sessions struct {
	now func() time.Time

	mu   sync.Mutex
	open map[tokenHash]session
}

// begin returns the token of a new session.
func (s *sessions) begin(name string, admin Admin) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.open) >= maxSessions {
		byExpiry := func(a, b tokenHash) int { return s.open[a].expiry.Compare(s.open[b].expiry) }
		delete(s.open, slices.MinFunc(slices.Collect(maps.Keys(s.open)), byExpiry))
	}
	token := rand.Text()
	s.open[sha256.Sum256([]byte(token))] = session{name: name, admin: admin, expiry: s.now().Add(sessionLength)}
	return token
}

func (s *sessions) end(token string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.open, sha256.Sum256([]byte(token)))
}

// find returns a token's session. If that has ended, it says why.
func (s *sessions) find(token string) (_ session, whyEnded string) {
	s.mu.Lock()
	found, isOpen := s.open[sha256.Sum256([]byte(token))]
	s.mu.Unlock()
	switch {
	case token == "":
		return session{}, "access control is on, so sign in first"
	case !isOpen:
		return session{}, "your session has ended, or the name server has restarted"
	case !s.now().Before(found.expiry):
		s.end(token)
		return session{}, "your session has expired"
	case !found.admin.StillAdmin():
		s.end(token)
		return session{}, "your session has ended, since the account's secret key or rights have changed"
	}
	return found, ""
}
