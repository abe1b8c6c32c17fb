// Package console serves the web console: static pages, and the few requests that
// they put to a name server's cluster admin as JSON.
package console

import (
	"context"
	"embed"
	"io/fs"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
)

//go:embed pages
var embedded embed.FS

// With Trusted Types required and no policy allowed, the browser itself refuses to
// parse a string as markup.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

var headers = map[string]string{
	"Content-Security-Policy":      contentPolicy,
	"Cross-Origin-Resource-Policy": "same-origin",
	"X-Content-Type-Options":       "nosniff",
	"X-Frame-Options":              "DENY",
	"Referrer-Policy":              "same-origin",
	"Cache-Control":                "no-store",
}

// Options say what a console shows, and to whom.
type Options struct {
	// Ask puts a request to the cluster admin, and returns a refusal as a *messages.Error.
	Ask func(context.Context, proto.Message) (proto.Message, error)
	// Hosts are the names, besides localhost and IP addresses, by which a browser may address this node.
	Hosts []string
	// SignIn is nil if access control is off.
	SignIn SignIn
	// Now is the clock by which sessions expire.
	Now func() time.Time
}

type console struct {
	ask      func(context.Context, proto.Message) (proto.Message, error)
	signIn   SignIn
	sessions sessions
	hosts    []string
	origins  http.CrossOriginProtection
	routes   http.ServeMux
}

// New returns the console, to be mounted at "/". Its pages hold nothing of the cluster, and anybody may load them.
func New(opts Options) http.Handler {
	c := &console{ask: opts.Ask, signIn: opts.SignIn, hosts: []string{"localhost"}}
	c.sessions = sessions{now: opts.Now, open: map[tokenHash]session{}}
	for _, host := range opts.Hosts {
		if name := hostName(host); name != "" {
			c.hosts = append(c.hosts, name)
		}
	}
	pages, _ := fs.Sub(embedded, "pages") // fails only for a malformed name
	c.routes.Handle("GET /", http.FileServerFS(pages))
	c.routes.HandleFunc("POST /api/{request}", c.signedIn(c.translate))
	c.routes.HandleFunc("GET /session", c.signedIn(showSession))
	c.routes.HandleFunc("POST /session", c.beginSession)
	c.routes.HandleFunc("DELETE /session", c.endSession)
	return c
}

// ServeHTTP sets the security headers and checks the origin, for pages and requests alike.
func (c *console) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	for name, value := range headers {
		w.Header().Set(name, value)
	}
	if refusal := c.admit(r); refusal != nil {
		http.Error(w, refusal.Text, http.StatusForbidden) // as text, since a person may read it in place of a page
		return
	}
	c.routes.ServeHTTP(w, r)
}

// admit keeps other web sites out. One that points its own name at this node is of
// the same origin as far as the browser knows, and only Host gives it away.
func (c *console) admit(r *http.Request) *messages.Error {
	host := hostName(r.Host)
	if _, err := netip.ParseAddr(host); err != nil && !slices.Contains(c.hosts, host) {
		return messages.Errorf(messages.Error_NO_PERMISSION, "the console does not answer to the name %.260q: use an IP address, or add the name to the setting consoleHosts", host)
	}
	if err := c.origins.Check(r); err != nil {
		return messages.Errorf(messages.Error_NO_PERMISSION, "the console takes requests only from its own pages: %v", err)
	}
	return nil
}

// hostName is an address without its port, in the form in which names are compared.
func hostName(address string) string {
	if host, _, err := net.SplitHostPort(address); err == nil {
		address = host
	}
	return strings.ToLower(strings.TrimSuffix(strings.Trim(address, "[]"), "."))
}
