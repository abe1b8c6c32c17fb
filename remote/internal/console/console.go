// Package console serves the web console: static pages, and the few requests that
// they put to a name server's cluster admin as JSON.
package console

import (
	"cmp"
	"context"
	"embed"
	"errors"
	"io"
	"io/fs"
	"mime"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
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

type console struct {
	ask     func(context.Context, proto.Message) (proto.Message, error)
	hosts   []string
	origins http.CrossOriginProtection
	routes  http.ServeMux
}

// New returns the console, to be mounted at "/". ask puts a request to the cluster admin,
// and returns a refusal as a *messages.Error. hosts are the names, besides localhost
// and IP addresses, by which a browser may address this node.
func New(ask func(context.Context, proto.Message) (proto.Message, error), hosts []string) http.Handler {
	c := &console{ask: ask, hosts: []string{"localhost"}}
	for _, host := range hosts {
		if name := hostName(host); name != "" {
			c.hosts = append(c.hosts, name)
		}
	}
	pages, _ := fs.Sub(embedded, "pages") // fails only for a malformed name
	c.routes.Handle("GET /", http.FileServerFS(pages))
	c.routes.HandleFunc("POST /api/{request}", c.translate)
	return c
}

// ServeHTTP sets the security headers and checks the origin, for pages and requests alike.
func (c *console) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	for name, value := range headers {
		w.Header().Set(name, value)
	}
	if refusal := c.admit(r); refusal != nil {
		refuse(w, refusal)
		return
	}
	c.routes.ServeHTTP(w, r)
}

// admit keeps other web sites out. One that points its own name at this node is of
// the same origin as far as the browser knows, and only Host gives it away.
func (c *console) admit(r *http.Request) *messages.Error {
	host := hostName(r.Host)
	if _, err := netip.ParseAddr(host); err != nil && !slices.Contains(c.hosts, host) {
		return messages.Errorf(messages.Error_NO_PERMISSION, "the console does not answer to the name %.260q: use an IP address, or one of this node's configured names", host)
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

// maxRequestBytes has room for a test message of 1 MiB in base64.
const maxRequestBytes = 2 << 20

// requests are those that are declared for the console. Each is posted to /api/ and its type's name.
var requests = slices.DeleteFunc(messages.RequestsTo(messages.Request_CLUSTER_ADMIN), func(request proto.Message) bool {
	return !messages.Declaration(request).Console
})

// statuses has the HTTP status of every code, since the cluster admin may pass on any refusal of a broker.
var statuses = map[messages.Error_Code]int{
	messages.Error_INTERNAL:           http.StatusInternalServerError,
	messages.Error_NOT_SUPPORTED:      http.StatusNotImplemented,
	messages.Error_BAD_REQUEST:        http.StatusBadRequest,
	messages.Error_BAD_MESSAGE:        http.StatusBadRequest,
	messages.Error_BAD_FILTER:         http.StatusBadRequest,
	messages.Error_NO_PERMISSION:      http.StatusForbidden,
	messages.Error_NO_TOPIC:           http.StatusNotFound,
	messages.Error_NO_GROUP:           http.StatusNotFound,
	messages.Error_NOT_FOUND:          http.StatusNotFound,
	messages.Error_NO_SUBSCRIPTION:    http.StatusConflict,
	messages.Error_STALE_SUBSCRIPTION: http.StatusConflict,
	messages.Error_OFFLINE:            http.StatusConflict,
	messages.Error_ALREADY_DONE:       http.StatusConflict,
	messages.Error_UNAVAILABLE:        http.StatusServiceUnavailable,
	messages.Error_UNCERTAIN:          http.StatusGatewayTimeout,
}

func (c *console) translate(w http.ResponseWriter, r *http.Request) {
	request, refusal := decode(w, r)
	if refusal != nil {
		refuse(w, refusal)
		return
	}
	answer, err := c.ask(r.Context(), request)
	if err != nil {
		refuse(w, messages.AsError(err))
		return
	}
	respond(w, http.StatusOK, answer)
}

func decode(w http.ResponseWriter, r *http.Request) (proto.Message, *messages.Error) {
	name := r.PathValue("request")
	i := slices.IndexFunc(requests, func(known proto.Message) bool { return string(proto.MessageName(known).Name()) == name })
	if i < 0 {
		return nil, messages.Errorf(messages.Error_NOT_SUPPORTED, "%.100q is not supported by the console", name)
	}
	// No form can send this type, and a script of another site only with our consent.
	if kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); kind != "application/json" {
		return nil, messages.Errorf(messages.Error_BAD_REQUEST, "the Content-Type must be application/json")
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxRequestBytes))
	if _, tooLong := errors.AsType[*http.MaxBytesError](err); tooLong {
		return nil, messages.Errorf(messages.Error_BAD_REQUEST, "the request is longer than %d bytes, which is the limit", maxRequestBytes)
	}
	request := requests[i].ProtoReflect().New().Interface()
	if err == nil {
		err = protojson.Unmarshal(body, request)
	}
	if err != nil {
		return nil, messages.Errorf(messages.Error_BAD_REQUEST, "%s: %.300v", name, err)
	}
	return request, nil
}

func refuse(w http.ResponseWriter, refusal *messages.Error) {
	respond(w, cmp.Or(statuses[refusal.Code], http.StatusInternalServerError), refusal)
}

func respond(w http.ResponseWriter, status int, answer proto.Message) {
	body, err := protojson.MarshalOptions{EmitDefaultValues: true}.Marshal(answer)
	if err != nil {
		refuse(w, messages.Errorf(messages.Error_INTERNAL, "the answer cannot be written as JSON: %v", err))
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = w.Write(body) // the browser may have left
}
