package messages

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
)

// declarations has the option (request) of each type that has one. It is filled on
// first use, since the generated types register themselves only in their init functions.
var declarations = sync.OnceValue(func() map[reflect.Type]*Request {
	byType := map[reflect.Type]*Request{}
	protoregistry.GlobalTypes.RangeMessages(func(kind protoreflect.MessageType) bool {
		descriptor := kind.Descriptor()
		if descriptor.ParentFile().Package() == "troupe.v1" && proto.HasExtension(descriptor.Options(), E_Request) {
			byType[reflect.TypeOf(kind.Zero().Interface())] = proto.GetExtension(descriptor.Options(), E_Request).(*Request)
		}
		return true
	})
	return byType
})

// Declaration returns what a request's .proto file declares about it, or nil for a message that is no request.
func Declaration(request proto.Message) *Request { return declarations()[reflect.TypeOf(request)] }

// RequestsTo returns an empty value of each request that a target takes from the network, in no order.
func RequestsTo(target Request_Target) []proto.Message {
	var requests []proto.Message
	for kind, declared := range declarations() {
		if slices.Contains(declared.Targets, target) {
			requests = append(requests, reflect.New(kind.Elem()).Interface().(proto.Message))
		}
	}
	return requests
}

// Errorf makes an answer that refuses a request.
func Errorf(code Error_Code, format string, args ...any) *Error {
	return &Error{Code: code, Text: strings.ToValidUTF8(fmt.Sprintf(format, args...), "\uFFFD")}
}

// NotLeading is the refusal of a broker that does not lead its group just now.
func NotLeading(format string, args ...any) *Error {
	refusal := Errorf(Error_UNAVAILABLE, format, args...)
	refusal.NotLeading = true
	return refusal
}

// AsError returns the *Error in err's chain, or else err as an internal error.
func AsError(err error) *Error {
	if known, ok := errors.AsType[*Error](err); ok {
		return known
	}
	return Errorf(Error_INTERNAL, "%v", err)
}

func (e *Error) Error() string { return e.GetText() }
