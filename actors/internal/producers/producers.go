// Package producers is the actor that knows which clients produce.
package producers

import (
	"log/slog"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/kit"
	"github.com/troupemq/troupe/actors/internal/view"
)

// Props describe the producers actor.
func Props(v *view.View, log *slog.Logger, writer *actor.PID) *actor.Props {
	return kit.Props(log, func() kit.Actor { return new(producers) })
}

// Takes reports whether a client's request is for this actor.
func Takes(proto.Message) bool { return false }

type producers struct{}

func (*producers) Receive(*kit.Context) {}
