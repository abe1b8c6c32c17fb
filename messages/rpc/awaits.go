package rpc

import "github.com/asynkron/protoactor-go/actor"

// Asker is a process that speaks for clients, and knows which of their requests are still of use.
type Asker interface {
	// Awaits reports whether the request that had this sender still has a client. It must not block.
	Awaits(sender *actor.PID) bool
}

// Awaits reports whether anyone still waits for the answer to a request, so that work for
// nobody can stop. An actor waits for as long as it lives. Any goroutine may call it.
func Awaits(system *actor.ActorSystem, sender *actor.PID) bool {
	process, found := system.ProcessRegistry.Get(sender)
	if asker, knows := process.(Asker); knows {
		return asker.Awaits(sender)
	}
	return found
}
