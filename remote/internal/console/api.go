package console

import (
	"cmp"
	"errors"
	"io"
	"mime"
	"net/http"
	"slices"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
)

// Room for a test message of 1 MiB in base64.
const maxRequestBytes = 2 << 20

// requests are all that the pages ask. Each is posted to /api/ and its type's name.
var requests = []proto.Message{
	&messages.GetOverview{},
	&messages.Diagnose{},
	&messages.ShowActors{},
	&messages.ListTopics{},
	&messages.ShowTopic{},
	&messages.SaveTopic{},
	&messages.ListGroups{},
	&messages.ShowGroup{},
	&messages.ResetGroup{},
	&messages.FindLetters{},
	&messages.ShowLetter{},
	&messages.SendLetter{},
	&messages.ListDeadLetters{},
	&messages.Redrive{},
}

var statuses = map[messages.Error_Code]int{
	messages.Error_NOT_SUPPORTED: http.StatusNotImplemented,
	messages.Error_BAD_REQUEST:   http.StatusBadRequest,
	messages.Error_BAD_MESSAGE:   http.StatusBadRequest,
	messages.Error_NO_PERMISSION: http.StatusForbidden,
	messages.Error_NO_TOPIC:      http.StatusNotFound,
	messages.Error_NO_GROUP:      http.StatusNotFound,
	messages.Error_NOT_FOUND:     http.StatusNotFound,
	messages.Error_UNAVAILABLE:   http.StatusServiceUnavailable,
	messages.Error_UNCERTAIN:     http.StatusGatewayTimeout,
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
