package console

import (
	"encoding/json"
	"net/http"
	"net/netip"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
)

// sessionHeader carries a session's token. A cookie would also go to every other port of the same host.
const sessionHeader = "Troupe-Session"

// SignIn checks the keys that were typed at an address. It takes its time over wrong ones,
// and refuses with UNAVAILABLE when there have been too many.
type SignIn func(from netip.Addr, accessKey, secretKey string) (Admin, *messages.Error)

// Admin is someone who has signed in. Both methods go by the accounts as they are at the time.
type Admin interface {
	// StillAdmin reports whether the secret that was given still is that of an admin.
	StillAdmin() bool
	// Check returns nil, or the refusal of a request.
	Check(request proto.Message) *messages.Error
}

// sessionState is what a page knows of its session. With access control off it is empty.
type sessionState struct {
	User  string `json:"user,omitempty"`
	Token string `json:"token,omitempty"`
}

// anybody is the admin of a node that has no access control.
type anybody struct{}

func (anybody) StillAdmin() bool                    { return true }
func (anybody) Check(proto.Message) *messages.Error { return nil }

// signedIn lets only those through who have a session. The others get 401, with no challenge,
// so that the browser leaves the asking to the page.
func (c *console) signedIn(next func(http.ResponseWriter, *http.Request, session)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if c.signIn == nil {
			next(w, r, session{admin: anybody{}})
			return
		}
		found, whyEnded := c.sessions.find(r.Header.Get(sessionHeader))
		if whyEnded != "" {
			respond(w, http.StatusUnauthorized, messages.Errorf(messages.Error_NO_PERMISSION, "%s", whyEnded))
			return
		}
		next(w, r, found)
	}
}

// showSession says who is signed in. Pages also ask it to learn that the node still answers.
func showSession(w http.ResponseWriter, _ *http.Request, s session) {
	respondWithSession(w, sessionState{User: s.name})
}

func (c *console) beginSession(w http.ResponseWriter, r *http.Request) {
	if c.signIn == nil {
		respondWithSession(w, sessionState{})
		return
	}
	body, refusal := readJSON(w, r)
	if refusal != nil {
		refuse(w, refusal)
		return
	}
	var keys struct {
		AccessKey string `json:"accessKey"`
		SecretKey string `json:"secretKey"`
	}
	if err := json.Unmarshal(body, &keys); err != nil { // its text might repeat the secret
		refuse(w, messages.Errorf(messages.Error_BAD_REQUEST, "give an access key and a secret key"))
		return
	}
	name := strings.TrimSpace(keys.AccessKey)
	peer, _ := netip.ParseAddrPort(r.RemoteAddr) // the server has made it from one
	admin, refusal := c.signIn(peer.Addr(), name, keys.SecretKey)
	switch {
	case refusal == nil:
		respondWithSession(w, sessionState{User: name, Token: c.sessions.begin(name, admin)})
	case refusal.Code == messages.Error_UNAVAILABLE:
		respond(w, http.StatusTooManyRequests, refusal)
	default:
		respond(w, http.StatusUnauthorized, refusal)
	}
}

func (c *console) endSession(w http.ResponseWriter, r *http.Request) {
	c.sessions.end(r.Header.Get(sessionHeader))
	respondWithSession(w, sessionState{})
}

func respondWithSession(w http.ResponseWriter, state sessionState) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(state) // the browser may have left
}
