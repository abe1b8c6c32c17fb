// Package routewatch runs the SDK's route watcher inside a node, so that the clients for
// which the node relays notice a failover exactly when the SDK does.
//
// The package is exported only for Troupe's own commands, and may change in any release.
package routewatch

import (
	"context"
	"log/slog"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupemq/troupe/actors/client/internal/routes"
)

// Start spawns an actor that answers GetRoute and GetCluster for all the name servers
// together, and takes local.WatchTopicRoute. There must be at least one name server.
func Start(system *actor.ActorSystem, nameServers []*actor.PID, log *slog.Logger) (watcher *actor.PID, stop func() error) {
	var names []string
	byName := map[string]*actor.PID{}
	for _, pid := range nameServers {
		names = append(names, pid.Address)
		byName[pid.Address] = pid
	}
	dial := func(name, _ string) *actor.PID { return byName[name] }
	cluster := &routes.Cluster{System: system, Log: slog.New(errorsOnly{log.Handler()}), Dial: dial, DialsMembers: true}
	cluster.Start(names)
	return cluster.Watcher, cluster.Stop
}

// errorsOnly drops the warnings of lost name servers, which the node's broker gives already.
type errorsOnly struct{ slog.Handler }

func (h errorsOnly) Enabled(ctx context.Context, level slog.Level) bool {
	return level >= slog.LevelError && h.Handler.Enabled(ctx, level)
}
