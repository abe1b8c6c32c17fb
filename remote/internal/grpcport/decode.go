package grpcport

import (
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages/budget"
	"github.com/troupemq/troupe/remote/internal/edge"
)

// maxElements bounds the entries of all lists and maps in a request.
const maxElements = 131_072

// decode returns the memory that it has taken for the request's entries, even with an error.
func decode(data []byte, request proto.Message, memory *budget.Share) (takenBytes int64, _ error) {
	elements := edge.CountElements(data, request.ProtoReflect().Descriptor())
	if elements > maxElements {
		return 0, status.Errorf(codes.ResourceExhausted, "the lists and maps of the request have more than %d entries together", maxElements)
	}
	if bytes := elements * edge.ElementBytes; bytes > callBytes {
		if !memory.TryTake(bytes) {
			return 0, noRoomIn(memory)
		}
		takenBytes = bytes
	}
	options := proto.UnmarshalOptions{DiscardUnknown: true, RecursionLimit: edge.MaxDepth}
	if err := options.Unmarshal(data, request); err != nil {
		return takenBytes, status.Errorf(codes.InvalidArgument, "the request cannot be decoded: %v", err)
	}
	return takenBytes, nil
}
