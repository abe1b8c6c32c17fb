// Package lookup is the actor that finds messages by key and by offset id.
package lookup

import (
	"log/slog"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupemq/troupe/actors/internal/kit"
	"github.com/troupemq/troupe/actors/internal/view"
	"github.com/troupemq/troupe/messages"
)

// Props describe the lookup actor.
func Props(v *view.View, log *slog.Logger) *actor.Props {
	return kit.Props(log, func() kit.Actor { return &lookup{view: v} })
}

type lookup struct{ view *view.View }

func (*lookup) Receive(ctx *kit.Context) {
	switch ctx.Message().(type) {
	case *messages.GetMessage, *messages.FindMessages:
		ctx.Respond(messages.Errorf(messages.Error_UNAVAILABLE, "look-ups are not supported"))
	}
}
