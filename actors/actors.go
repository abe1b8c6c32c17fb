// Package actors has all of a Troupe node's behaviour: the name registry and the
// broker. Both are reached by sending the types in package messages to a PID.
// Most programs start them through package cluster.
package actors

import (
	"context"
	"log/slog"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/kit"
	"github.com/troupemq/troupe/actors/internal/registry"
	"github.com/troupemq/troupe/messages"
)

// NewSystem makes an actor system that keeps message bodies out of the log.
func NewSystem() *actor.ActorSystem { return kit.NewSystem() }

// Ask puts a request to an actor and waits. The error is a *messages.Error or that of ctx.
func Ask(ctx context.Context, system *actor.ActorSystem, target *actor.PID, request proto.Message) (proto.Message, error) {
	return kit.Call[proto.Message](ctx, system, target, request)
}

// Trace has a function called before each message of each actor in a system from
// NewSystem. It runs inside that actor, so a panic in it is the actor's. nil ends that.
func Trace(system *actor.ActorSystem, trace func(actor string, message any)) {
	kit.Trace(system, trace)
}

// Census lists the actors of a system from NewSystem, with their mailboxes and restarts.
func Census(system *actor.ActorSystem) *messages.Actors { return kit.Census(system) }

// Supervised describes a top-level actor that is restarted, with capped back-off
// and for as long as it takes, whenever it panics.
func Supervised(log *slog.Logger, producer actor.Producer) *actor.Props {
	return kit.Supervised(log, producer)
}

// RegistryConfig is what a name registry starts with.
type RegistryConfig = registry.Config

// Registry is a running name registry.
type Registry struct {
	// PID takes the requests in registry.proto.
	PID    *actor.PID
	system *actor.ActorSystem
}

// StartRegistry starts the one name registry of an actor system.
func StartRegistry(system *actor.ActorSystem, config RegistryConfig) (*Registry, error) {
	props, err := registry.Props(config)
	if err != nil {
		return nil, err
	}
	pid, err := system.Root.SpawnNamed(props, "registry")
	if err != nil {
		return nil, err
	}
	return &Registry{pid, system}, nil
}

// Stop ends the registry.
func (r *Registry) Stop(ctx context.Context) error { return kit.Stop(ctx, r.system, r.PID) }
