// Command generate turns the .proto files into Go without protoc. It is a module
// of its own so that the generators stay out of Troupe's dependencies.
// Run it as "go generate ./messages".
package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"

	"github.com/bufbuild/protocompile"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/pluginpb"
)

const messagesDir = "../.."

func main() {
	request, err := compile(filepath.Join(messagesDir, "proto"))
	if err != nil {
		log.Fatal(err)
	}
	if err := generate(request); err != nil {
		log.Fatal(err)
	}
}

func compile(root string) (*pluginpb.CodeGeneratorRequest, error) {
	names, err := fs.Glob(os.DirFS(root), "troupe/*/*.proto")
	if err != nil {
		return nil, err
	}
	compiler := protocompile.Compiler{
		Resolver:       protocompile.WithStandardImports(&protocompile.SourceResolver{ImportPaths: []string{root}}),
		SourceInfoMode: protocompile.SourceInfoStandard,
	}
	files, err := compiler.Compile(context.Background(), names...)
	if err != nil {
		return nil, err
	}
	request := &pluginpb.CodeGeneratorRequest{
		FileToGenerate: names,
		Parameter:      proto.String("module=github.com/troupemq/troupe/messages"),
	}
	// A plugin wants each file after those it imports.
	added := map[string]bool{}
	var add func(protoreflect.FileDescriptor)
	add = func(file protoreflect.FileDescriptor) {
		if added[file.Path()] {
			return
		}
		added[file.Path()] = true
		for i := range file.Imports().Len() {
			add(file.Imports().Get(i).FileDescriptor)
		}
		request.ProtoFile = append(request.ProtoFile, protodesc.ToFileDescriptorProto(file))
	}
	for _, file := range files {
		add(file)
	}
	return request, nil
}

func generate(request *pluginpb.CodeGeneratorRequest) error {
	input, err := proto.Marshal(request)
	if err != nil {
		return err
	}
	cmd := exec.Command("go", "tool", "protoc-gen-go")
	cmd.Stdin, cmd.Stderr = bytes.NewReader(input), os.Stderr
	output, err := cmd.Output()
	if err != nil {
		return fmt.Errorf("protoc-gen-go: %w", err)
	}
	var response pluginpb.CodeGeneratorResponse
	if err := proto.Unmarshal(output, &response); err != nil {
		return err
	}
	if response.Error != nil {
		return errors.New(response.GetError())
	}
	for _, file := range response.File {
		if err := os.WriteFile(filepath.Join(messagesDir, file.GetName()), addGoFields(file.GetContent()), 0o644); err != nil {
			return err
		}
	}
	return nil
}

var (
	endOfOwner  = regexp.MustCompile(`(type (?:Pulled|Send) struct \{[^}]*)\}`)
	endOfAnswer = regexp.MustCompile(`(type (?:Pulled|Popped|Found) struct \{[^}]*)\}`)
)

// addGoFields adds the fields that are no part of the protobuf: the buffer that a
// Pulled or a Send owns, and the memory that is reserved for an answer with records.
func addGoFields(source string) []byte {
	source = endOfOwner.ReplaceAllString(source, "$1\n\tpooled pooledRecords\n}")
	return endOfAnswer.ReplaceAll([]byte(source), []byte("$1\n\treserved reservedMemory\n}"))
}
