package console

import (
	"context"
	"errors"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
)

const origin = "http://127.0.0.1:9878"

// clusterAdmin records what reaches it.
type clusterAdmin struct {
	asked  []proto.Message
	answer proto.Message
	err    error
}

func (o *clusterAdmin) ask(_ context.Context, request proto.Message) (proto.Message, error) {
	o.asked = append(o.asked, request)
	return o.answer, o.err
}

func (o *clusterAdmin) serve(r *http.Request) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	New(Options{Ask: o.ask, Hosts: []string{"MQ.example.test", "proxy.test:443", ""}}).ServeHTTP(w, r)
	return w
}

// post makes a request as the console's own page does, but for the headers given.
func post(name, body string, headers ...string) *http.Request {
	r := httptest.NewRequest(http.MethodPost, origin+"/api/"+name, strings.NewReader(body))
	headers = append([]string{"Content-Type", "application/json", "Origin", origin, "Sec-Fetch-Site", "same-origin"}, headers...)
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	return r
}

func get(path string) *http.Request { return httptest.NewRequest(http.MethodGet, origin+path, nil) }

func TestRequestsAndAnswersAreTranslated(t *testing.T) {
	o := &clusterAdmin{answer: &messages.Redriven{Letters: 1 << 60}}
	w := o.serve(post("Redrive", `{"group": "billing", "ids": ["A1"]}`))
	assert.Equal(t, http.StatusOK, w.Code)
	assert.JSONEq(t, `{"letters": "1152921504606846976", "more": false, "copies": "0", "left": "0", "missing": []}`, w.Body.String())
	require.Len(t, o.asked, 1)
	assert.True(t, proto.Equal(&messages.Redrive{Group: "billing", Ids: []string{"A1"}}, o.asked[0]), "%v", o.asked[0])
}

func TestRefusalsKeepTheirCodeAndText(t *testing.T) {
	for status, err := range map[int]error{
		http.StatusNotFound:            messages.Errorf(messages.Error_NO_TOPIC, "<b>orders</b> does not exist"),
		http.StatusConflict:            messages.Errorf(messages.Error_ALREADY_DONE, "redriven already"),
		http.StatusServiceUnavailable:  messages.Errorf(messages.Error_UNAVAILABLE, "busy"),
		http.StatusInternalServerError: errors.New("broken"),
	} {
		w, refusal := (&clusterAdmin{err: err}).serve(post("ShowTopic", "{}")), new(messages.Error)
		assert.Equal(t, status, w.Code)
		assert.Equal(t, "application/json", w.Header().Get("Content-Type"))
		require.NoError(t, protojson.Unmarshal(w.Body.Bytes(), refusal))
		assert.True(t, proto.Equal(messages.AsError(err), refusal), "%v", refusal)
	}
}

func TestEveryErrorCodeHasAStatus(t *testing.T) {
	for code, name := range messages.Error_Code_name {
		assert.NotZero(t, statuses[messages.Error_Code(code)], name)
	}
}

func TestWhatIsRefusedNeverReachesTheClusterAdmin(t *testing.T) {
	const body, other = `{"group": "billing"}`, "http://other.test"
	preflight := post("Redrive", "", "Origin", other, "Sec-Fetch-Site", "cross-site", "Access-Control-Request-Method", "POST")
	preflight.Method = http.MethodOptions
	for name, test := range map[string]struct {
		request *http.Request
		status  int
		text    string
	}{
		"another site":                 {post("Redrive", body, "Origin", other, "Sec-Fetch-Site", "cross-site"), 403, "its own pages"},
		"another port":                 {post("Redrive", body, "Origin", "http://127.0.0.1:8080", "Sec-Fetch-Site", "same-site"), 403, "its own pages"},
		"another site over plain HTTP": {post("Redrive", body, "Origin", other, "Sec-Fetch-Site", ""), 403, "its own pages"},
		"a sandboxed frame":            {post("Redrive", body, "Origin", "null", "Sec-Fetch-Site", ""), 403, "its own pages"},
		"a form that names no origin":  {post("Redrive", body, "Origin", "", "Sec-Fetch-Site", "", "Content-Type", "text/plain"), 400, "application/json"},
		"a preflight":                  {preflight, 405, ""},
		"a link or a script tag":       {get("/api/Redrive?group=billing"), 404, ""},
		"a request not on the list":    {post("DrainBroker", `{"brokerName": "a"}`), 501, "not supported"},
		"a misspelt field":             {post("ResetGroup", `{"group": "billing", "dryrun": true}`), 400, "dryrun"},
		"half a request":               {post("Redrive", body[:10]), 400, "cannot be read"},
		"a number that is too large":   {post("ListDeadLetters", `{"group": "billing", "maxLetters": 1e30}`), 400, "the value 1e30 is not possible for maxLetters"},
		"no request":                   {post("Redrive", ""), 400, "cannot be read"},
		"a request over the limit":     {post("Redrive", body+strings.Repeat(" ", maxRequestBytes)), 400, "the limit"},
	} {
		t.Run(name, func(t *testing.T) {
			o := new(clusterAdmin)
			w := o.serve(test.request)
			assert.Equal(t, test.status, w.Code)
			assert.Contains(t, w.Body.String(), test.text)
			assert.NotContains(t, w.Body.String(), "proto:")
			assert.Empty(t, w.Header().Get("Access-Control-Allow-Origin"))
			assert.Empty(t, o.asked)
		})
	}
}

func TestOnlyTheNodesOwnNamesAreAnswered(t *testing.T) {
	for status, hosts := range map[int][]string{
		http.StatusOK:        {"127.0.0.1:9878", "10.1.2.3", "[::1]:9878", "[::1]", "localhost:8080", "LOCALHOST.", "mq.example.test:9878", "proxy.test"},
		http.StatusForbidden: {"rebound.test:9878", "127.0.0.1.rebound.test", "localhost.rebound.test:9878", "a.mq.example.test", "example.test", "", ":9878"},
	} {
		for _, host := range hosts {
			for _, r := range []*http.Request{get("/"), post("Diagnose", "{}", "Origin", "http://"+host)} {
				r.Host = host
				assert.Equal(t, status, (&clusterAdmin{answer: &messages.Diagnosis{}}).serve(r).Code, "%s to %q", r.Method, host)
			}
		}
	}
}

func TestARefusedPageIsPlainText(t *testing.T) {
	r := get("/")
	r.Host = "mq.other.test"
	w := new(clusterAdmin).serve(r)
	assert.Contains(t, w.Header().Get("Content-Type"), "text/plain")
	assert.Equal(t, `the console does not answer to the name "mq.other.test": use an IP address, or add the name to the setting consoleHosts`+"\n", w.Body.String())
}

func TestNoAnswerCanBeFramedSniffedOrEmbedded(t *testing.T) {
	for _, r := range []*http.Request{get("/"), get("/main.js"), get("/absent"), post("Diagnose", "{}"), post("Diagnose", "{}", "Sec-Fetch-Site", "cross-site")} {
		header := (&clusterAdmin{answer: &messages.Diagnosis{}}).serve(r).Header()
		assert.Equal(t, "DENY", header.Get("X-Frame-Options"), r.URL)
		assert.Equal(t, "nosniff", header.Get("X-Content-Type-Options"), r.URL)
		assert.Equal(t, "same-origin", header.Get("Cross-Origin-Resource-Policy"), r.URL)
		assert.Subset(t, strings.Split(header.Get("Content-Security-Policy"), "; "),
			[]string{"default-src 'none'", "script-src 'self'", "frame-ancestors 'none'", "require-trusted-types-for 'script'"}, r.URL)
	}
}

func TestPagesHaveTheirTypesAndAskExactlyWhatIsListed(t *testing.T) {
	types := map[string]string{".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml", ".json": "application/json"}
	files, err := fs.ReadDir(embedded, "pages")
	require.NoError(t, err)
	asked, listed := map[string]bool{}, map[string]bool{}
	for _, file := range files {
		w := new(clusterAdmin).serve(get("/" + strings.TrimSuffix(file.Name(), "index.html")))
		assert.Equal(t, http.StatusOK, w.Code, file.Name())
		assert.Equal(t, types[path.Ext(file.Name())], strings.TrimSuffix(w.Header().Get("Content-Type"), "; charset=utf-8"))
		for _, call := range regexp.MustCompile(`\bask\('(\w+)'`).FindAllStringSubmatch(w.Body.String(), -1) {
			asked[call[1]] = true
		}
	}
	for _, request := range requests {
		listed[string(proto.MessageName(request).Name())] = true
	}
	assert.Equal(t, listed, asked)
}
