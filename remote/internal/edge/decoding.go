package edge

import (
	"runtime"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"
)

const (
	// ElementBytes is about what an entry of a list or a map takes once it is decoded. An empty one has two bytes on the wire.
	ElementBytes = 128
	// The entries of a message of up to uncountedBytes are too few to matter.
	uncountedBytes = 2 << 10
	// MaxDepth is how deeply messages may nest.
	MaxDepth = 32
)

// CountElements counts the entries of the lists and maps in an encoded message, or returns 0 for a short one.
func CountElements(data []byte, kind protoreflect.MessageDescriptor) int64 {
	if len(data) <= uncountedBytes {
		return 0
	}
	return int64(countElements(data, kind, MaxDepth))
}

// countElements stops at malformed bytes and at the greatest depth, as decoding then does.
func countElements(data []byte, kind protoreflect.MessageDescriptor, depth int) (count int) {
	for len(data) > 0 && depth > 0 {
		number, wireType, tagBytes := protowire.ConsumeTag(data)
		if tagBytes < 0 {
			break
		}
		value := data[tagBytes:]
		valueBytes := protowire.ConsumeFieldValue(number, wireType, value)
		if valueBytes < 0 {
			break
		}
		data = value[valueBytes:]
		field := kind.Fields().ByNumber(number)
		if field == nil {
			continue
		}
		if field.Cardinality() == protoreflect.Repeated {
			count++
		}
		if field.IsPacked() { // a number of one byte becomes eight
			count += valueBytes * 8 / ElementBytes
		}
		if field.Message() != nil && wireType == protowire.BytesType {
			inner, _ := protowire.ConsumeBytes(value)
			count += countElements(inner, field.Message(), depth-1)
		}
	}
	return count
}

var unpacking = make(chan struct{}, runtime.GOMAXPROCS(0))

// BeginUnpacking waits until fewer bodies are being decompressed than there are cores. A decoder
// may need megabytes, and more of them would be no faster. Nothing may wait for a peer before end.
func BeginUnpacking() (end func()) {
	unpacking <- struct{}{}
	return func() { <-unpacking }
}
