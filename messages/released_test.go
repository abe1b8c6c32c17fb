package messages

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
)

var freeze = flag.Bool("freeze", false, "take the present messages as the released ones")

func TestReleasedMessagesStayAsTheyAre(t *testing.T) {
	const path = "testdata/released.txt"
	var have []string
	protoregistry.GlobalFiles.RangeFilesByPackage("troupe.v1", func(file protoreflect.FileDescriptor) bool {
		have = slices.Concat(have, describeTypes(file), describeServices(file.Services()))
		return true
	})
	if slices.Sort(have); *freeze {
		require.NoError(t, os.WriteFile(path, []byte(strings.Join(have, "\n")+"\n"), 0o644))
	}
	released, err := os.ReadFile(path)
	require.NoError(t, err)
	for line := range strings.Lines(string(released)) {
		assert.True(t, slices.Contains(have, strings.TrimSpace(line)), "released, and now gone or changed: %s", line)
	}
}

// scope is a file or a message.
type scope interface {
	Messages() protoreflect.MessageDescriptors
	Enums() protoreflect.EnumDescriptors
}

// describeTypes gives a line for each message, field and enum value, so that an addition changes no line.
func describeTypes(within scope) (lines []string) {
	for i := range within.Enums().Len() {
		enum := within.Enums().Get(i)
		for j := range enum.Values().Len() {
			value := enum.Values().Get(j)
			lines = append(lines, fmt.Sprintf("%s value %d %s", enum.FullName(), value.Number(), value.Name()))
		}
	}
	for i := range within.Messages().Len() {
		message := within.Messages().Get(i)
		lines = append(append(lines, fmt.Sprint(message.FullName(), " message")), describeTypes(message)...)
		for j := range message.Fields().Len() {
			lines = append(lines, describeField(message.Fields().Get(j)))
		}
	}
	return lines
}

func describeField(field protoreflect.FieldDescriptor) string {
	kind, cardinality := field.Kind().String(), "single"
	if field.Message() != nil {
		kind = string(field.Message().FullName())
	} else if field.Enum() != nil {
		kind = string(field.Enum().FullName())
	}
	switch {
	case field.IsMap():
		cardinality = "map"
	case field.IsList():
		cardinality = "repeated"
	case field.HasOptionalKeyword():
		cardinality = "optional"
	case field.ContainingOneof() != nil:
		cardinality = "oneof:" + string(field.ContainingOneof().Name())
	}
	return fmt.Sprintf("%s field %d %s %s %s json:%s", field.Parent().FullName(), field.Number(), cardinality, kind, field.Name(), field.JSONName())
}

func describeServices(services protoreflect.ServiceDescriptors) (lines []string) {
	stream := map[bool]string{true: "stream "}
	for i := range services.Len() {
		for j := range services.Get(i).Methods().Len() {
			m := services.Get(i).Methods().Get(j)
			lines = append(lines, fmt.Sprintf("%s rpc (%s%s) returns (%s%s)", m.FullName(),
				stream[m.IsStreamingClient()], m.Input().FullName(), stream[m.IsStreamingServer()], m.Output().FullName()))
		}
	}
	return lines
}
