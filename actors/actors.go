// Package actors starts a Troupe node's behaviour: the name registry, the cluster admin
// and the broker. Each is reached by sending the types in package messages to a PID.
// Package cluster/node puts them together. The functions that make and watch an actor
// system are those of actorkit, for the packages that may not import it.
package actors

import (
	"context"
	"log/slog"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/internal/clusteradmin"
	"github.com/troupemq/troupe/actors/internal/registrar"
	"github.com/troupemq/troupe/actors/internal/registry"
	"github.com/troupemq/troupe/actors/runtime"
	"github.com/troupemq/troupe/messages"
)

// NewSystem makes an actor system that keeps message bodies out of the log.
func NewSystem(rt runtime.Runtime) *actor.ActorSystem { return actorkit.NewSystem(rt) }

// Trace has a function called before each message of each actor in a system from
// NewSystem. It runs inside that actor, so a panic in it is the actor's. nil ends that.
func Trace(system *actor.ActorSystem, trace func(actor string, message any)) {
	actorkit.Trace(system, trace)
}

// ListActors lists the actors of a system from NewSystem, with their mailboxes and restarts.
func ListActors(system *actor.ActorSystem) *messages.Actors { return actorkit.ListActors(system) }

// Supervised describes a top-level actor that is restarted, with capped back-off
// and for as long as it takes, whenever it panics.
func Supervised(log *slog.Logger, producer actor.Producer) *actor.Props {
	return actorkit.Supervised(log, producer)
}

// RegistryConfig is what a name registry starts with.
type RegistryConfig = registry.Config

// StartRegistry starts the one name registry of an actor system. It takes the requests in registry.proto.
func StartRegistry(system *actor.ActorSystem, config RegistryConfig) (*actor.PID, error) {
	props, err := registry.Props(config)
	if err != nil {
		return nil, err
	}
	return system.Root.SpawnNamed(props, "registry")
}

// NameServerAccess says whether a broker takes requests over its links to the name servers.
type NameServerAccess = registrar.Access

// ClusterAdminConfig is what a cluster admin starts with.
type ClusterAdminConfig = clusteradmin.Config

// StartClusterAdmin starts the actor that answers operators for a whole cluster. It takes the
// requests in clusteradmin.proto and drain.proto.
func StartClusterAdmin(system *actor.ActorSystem, config ClusterAdminConfig) (*actor.PID, error) {
	return system.Root.SpawnNamed(clusteradmin.Props(config), clusteradmin.Name)
}

// Stop ends a registry or a cluster admin, and waits for that.
func Stop(ctx context.Context, system *actor.ActorSystem, pid *actor.PID) error {
	return actorkit.Stop(ctx, system, pid)
}
