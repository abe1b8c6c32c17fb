package console

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
)

// guarded is a console with one admin, who may not redrive.
type guarded struct {
	clusterAdmin
	handler http.Handler
	secret  string
	now     time.Time
}

type testAdmin struct {
	*guarded
	given string
}

func (a testAdmin) StillAdmin() bool { return a.given == a.secret }

func (testAdmin) Check(request proto.Message) *messages.Error {
	if _, redrives := request.(*messages.Redrive); redrives {
		return messages.Errorf(messages.Error_NO_PERMISSION, "not for you")
	}
	return nil
}

func newGuarded() *guarded {
	g := &guarded{clusterAdmin: clusterAdmin{answer: &messages.Diagnosis{}}, secret: "first"}
	signIn := func(_ netip.Addr, key, secret string) (Admin, *messages.Error) {
		switch {
		case key == "guessed":
			return nil, messages.Errorf(messages.Error_UNAVAILABLE, "too many attempts")
		case key != "operator" || secret != g.secret:
			return nil, messages.Errorf(messages.Error_NO_PERMISSION, "the secret key is wrong")
		}
		return testAdmin{g, secret}, nil
	}
	g.handler = New(Options{Ask: g.ask, SignIn: signIn, Now: func() time.Time { return g.now }})
	return g
}

func (g *guarded) call(method, path, token, body string) *httptest.ResponseRecorder {
	r, w := post("", body, sessionHeader, token), httptest.NewRecorder()
	r.Method, r.URL.Path = method, path
	g.handler.ServeHTTP(w, r)
	return w
}

func (g *guarded) attempt(key, secret string) *httptest.ResponseRecorder {
	return g.call(http.MethodPost, "/session", "", fmt.Sprintf(`{"accessKey": %q, "secretKey": %q}`, key, secret))
}

func (g *guarded) signIn(t *testing.T) string {
	var state sessionState
	require.NoError(t, json.Unmarshal(g.attempt(" operator ", g.secret).Body.Bytes(), &state))
	require.NotEmpty(t, state.Token)
	return state.Token
}

func (g *guarded) diagnose(token string) *httptest.ResponseRecorder {
	return g.call(http.MethodPost, "/api/Diagnose", token, "{}")
}

func TestOnlyASessionReachesTheClusterAdmin(t *testing.T) {
	g := newGuarded()
	assert.Equal(t, http.StatusOK, g.call(http.MethodGet, "/", "", "").Code, "the sign-in page must load")
	for _, w := range []*httptest.ResponseRecorder{g.diagnose(""), g.diagnose("MADEUP"), g.call(http.MethodGet, "/session", "", ""), g.attempt("operator", "wrong")} {
		assert.Equal(t, http.StatusUnauthorized, w.Code)
		assert.Empty(t, w.Header().Get("WWW-Authenticate"), "the browser would show its own prompt")
	}
	assert.Contains(t, g.attempt("operator", "wrong").Body.String(), "the secret key is wrong")
	assert.Equal(t, http.StatusTooManyRequests, g.attempt("guessed", "first").Code)

	token := g.signIn(t)
	assert.Equal(t, http.StatusForbidden, g.call(http.MethodPost, "/api/Redrive", token, "{}").Code)
	assert.Empty(t, g.asked)
	assert.Equal(t, http.StatusOK, g.diagnose(token).Code)
	assert.JSONEq(t, `{"user": "operator"}`, g.call(http.MethodGet, "/session", token, "").Body.String())
}

func TestASessionEndsForGood(t *testing.T) {
	for reason, end := range map[string]func(g *guarded, token string){
		"has ended":                         func(g *guarded, token string) { g.call(http.MethodDelete, "/session", token, "") },
		"has expired":                       func(g *guarded, _ string) { g.now = g.now.Add(time.Second) },
		"secret key or rights have changed": func(g *guarded, _ string) { g.secret = "second" },
	} {
		t.Run(reason, func(t *testing.T) {
			g := newGuarded()
			token := g.signIn(t)
			g.now = g.now.Add(sessionLength - time.Second)
			require.Equal(t, http.StatusOK, g.diagnose(token).Code)
			end(g, token)
			w := g.diagnose(token)
			assert.Equal(t, http.StatusUnauthorized, w.Code)
			assert.Contains(t, w.Body.String(), reason)

			g.secret, g.now = "first", time.Time{}
			assert.Equal(t, http.StatusUnauthorized, g.diagnose(token).Code)
		})
	}
}

func TestOneSessionTooManyEndsTheOldest(t *testing.T) {
	g := newGuarded()
	var tokens []string
	for range maxSessions + 1 {
		tokens = append(tokens, g.signIn(t))
		g.now = g.now.Add(time.Second)
	}
	assert.Equal(t, http.StatusUnauthorized, g.diagnose(tokens[0]).Code)
	assert.Equal(t, http.StatusOK, g.diagnose(tokens[1]).Code)
	assert.Equal(t, http.StatusOK, g.diagnose(tokens[maxSessions]).Code)
}
