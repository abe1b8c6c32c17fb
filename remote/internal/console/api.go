package console

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"mime"
	"net/http"
	"slices"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
)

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

func (c *console) translate(w http.ResponseWriter, r *http.Request, s session) {
	request, refusal := decode(w, r)
	if refusal == nil {
		refusal = s.admin.Check(request)
	}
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
	body, refusal := readJSON(w, r)
	if refusal != nil {
		return nil, refusal
	}
	request := requests[i].ProtoReflect().New().Interface()
	if protojson.Unmarshal(body, request) != nil {
		return nil, unreadable(body, request)
	}
	return request, nil
}

func readJSON(w http.ResponseWriter, r *http.Request) ([]byte, *messages.Error) {
	// No form can send this type, and a script of another site only with our consent.
	if kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); kind != "application/json" {
		return nil, messages.Errorf(messages.Error_BAD_REQUEST, "the Content-Type must be application/json")
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxRequestBytes))
	if _, tooLong := errors.AsType[*http.MaxBytesError](err); tooLong {
		return nil, messages.Errorf(messages.Error_BAD_REQUEST, "the request is longer than %d MiB, which is the limit", maxRequestBytes>>20)
	}
	if err != nil {
		return nil, messages.Errorf(messages.Error_BAD_REQUEST, "the request did not arrive whole")
	}
	return body, nil
}

// unreadable names the field for which a request cannot be read. The decoder's own error
// gives a line and a column of JSON, which the person at the page has never seen.
func unreadable(body []byte, request proto.Message) *messages.Error {
	var fields map[string]json.RawMessage
	_ = json.Unmarshal(body, &fields) // what is no object has no field to name
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		if request.ProtoReflect().Descriptor().Fields().ByJSONName(name) == nil {
			return messages.Errorf(messages.Error_BAD_REQUEST, "this name server does not know the field %.100q; load the page again", name)
		}
		alone, _ := json.Marshal(map[string]json.RawMessage{name: fields[name]}) // it has just been read as JSON
		if protojson.Unmarshal(alone, request) != nil {
			return messages.Errorf(messages.Error_BAD_REQUEST, "the value %.100s is not possible for %s", []byte(fields[name]), name)
		}
	}
	return messages.Errorf(messages.Error_BAD_REQUEST, "the request cannot be read; load the page again")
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
