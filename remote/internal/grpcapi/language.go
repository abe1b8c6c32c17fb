package grpcapi

import (
	"context"
	"math"
	"strings"

	"github.com/troupemq/troupe/remote/internal/grpcport"
)

// language is RocketMQ's name for the language of a client.
type language string

// These are the clients that need something of their own.
const (
	languageJava   language = "JAVA"
	languageCPP    language = "CPP"
	languageGo     language = "GOLANG"
	languageNode   language = "NODE_JS"
	languagePython language = "PYTHON"
	languageDotNet language = "DOTNET"
	languageRust   language = "RUST"
)

const maxLanguageBytes = 32

func languageOf(ctx context.Context) language {
	name := grpcport.OriginOf(ctx).Header(headerLanguage)
	switch {
	case name == "HTTP": // what the Node client calls itself
		return languageNode
	case name == "GO": // what the Go client calls itself
		return languageGo
	case name == "" || len(name) > maxLanguageBytes:
		return "OTHER"
	}
	return language(strings.ToUpper(validText(name)))
}

// maxMessageBytes is the largest encoded message that a client takes. Three leave gRPC's default
// of 4 MiB in force, and fail a whole receive that has a larger one.
func (l language) maxMessageBytes() int {
	const envelopeBytes = 64
	if l == languageNode || l == languageDotNet || l == languageRust {
		return 4<<20 - envelopeBytes
	}
	return math.MaxInt32
}

// hasFreshIDs reports whether a client gives each send an id that its retries keep and no other send has.
// Python's keeps the id in the application's message, where a second send of that object replaces it: the
// first may then leave, or be retried, under the second's id. Rust's takes the id from the application's own type.
func (l language) hasFreshIDs() bool {
	return l == languageJava || l == languageGo || l == languageNode || l == languageDotNet || l == languageCPP
}

// readsGzip reports whether a client unpacks a body that is marked as compressed.
func (l language) readsGzip() bool { return l != languageRust }
