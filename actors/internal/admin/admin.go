// Package admin is the actor that answers what tools ask of a broker.
package admin

import (
	"log/slog"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/kit"
	"github.com/troupemq/troupe/actors/internal/view"
)

// Config is what the admin actor starts with.
type Config struct {
	View *view.View
	Log  *slog.Logger
	// Broker is the router, which takes anything that a client can ask.
	Broker *actor.PID
}

// Props describe the admin actor.
func Props(config Config) *actor.Props {
	return kit.Props(config.Log, func() kit.Actor { return new(admin) })
}

// Takes reports whether a client's request is for this actor.
func Takes(proto.Message) bool { return false }

type admin struct{}

func (*admin) Receive(*kit.Context) {}
