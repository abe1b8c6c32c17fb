package remote

import (
	"net/http"
	"net/netip"
	"time"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/remote/internal/access"
	"github.com/troupemq/troupe/remote/internal/console"
)

// adminAt checks an admin's two keys. A whitelisted address is not enough here, since a browser
// at one would lend it to whatever page it shows.
func (s *Security) adminAt(from netip.Addr, accessKey, secretKey string) (console.Admin, *messages.Error) {
	attempt := s.guard.PasswordAttempt(from, accessKey, secretKey)
	time.Sleep(attempt.Wait)
	if attempt.Refusal != nil {
		return nil, attempt.Refusal
	}
	if refusal := attempt.Caller.Check(&messages.GetOverview{}); refusal != nil {
		return nil, refusal
	}
	return signedIn{attempt.Caller}, nil
}

// signedIn is a caller that has shown an admin's secret. Its rights end when the account no longer has that one.
type signedIn struct{ access.Caller }

func (s signedIn) StillAdmin() bool { return s.Check(&messages.GetOverview{}) == nil }

// consoleSignIn is nil with access control off.
func (s *Security) consoleSignIn() console.SignIn {
	if s.guard == nil {
		return nil
	}
	return s.adminAt
}

// forAdmins asks for HTTP Basic, which is what `go tool pprof` can send.
func (s *Security) forAdmins(next http.Handler) http.Handler {
	if s.guard == nil {
		return next
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		key, secret, _ := r.BasicAuth()
		peer, _ := netip.ParseAddrPort(r.RemoteAddr)
		switch _, refusal := s.adminAt(peer.Addr(), key, secret); {
		case refusal == nil:
			next.ServeHTTP(w, r)
		case refusal.Code == messages.Error_UNAVAILABLE:
			http.Error(w, refusal.Text, http.StatusTooManyRequests)
		default:
			w.Header().Set("WWW-Authenticate", `Basic realm="Troupe", charset="UTF-8"`)
			http.Error(w, "Sign in with an admin's access key and secret key: "+refusal.Text, http.StatusUnauthorized)
		}
	})
}
