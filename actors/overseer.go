package actors

import (
	"context"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupemq/troupe/actors/internal/kit"
	"github.com/troupemq/troupe/actors/internal/overseer"
)

// OverseerConfig is what an overseer starts with.
type OverseerConfig = overseer.Config

// Overseer is the running actor that answers operators for a whole cluster.
type Overseer struct {
	// PID takes the requests in overseer.proto.
	PID    *actor.PID
	system *actor.ActorSystem
}

// StartOverseer starts the one overseer of an actor system.
func StartOverseer(system *actor.ActorSystem, config OverseerConfig) (*Overseer, error) {
	pid, err := system.Root.SpawnNamed(overseer.Props(config), "overseer")
	if err != nil {
		return nil, err
	}
	return &Overseer{pid, system}, nil
}

// Stop ends the overseer.
func (o *Overseer) Stop(ctx context.Context) error { return kit.Stop(ctx, o.system, o.PID) }
