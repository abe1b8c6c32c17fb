package actorkit

import "github.com/asynkron/protoactor-go/actor"

// ClientOf names the connection that a request came by, or else the local actor that
// sent it. The sessions of one link have the same name, so that they get one share between them.
func ClientOf(system *actor.ActorSystem, sender *actor.PID) string {
	if sender.GetAddress() == system.ProcessRegistry.Address {
		return sender.GetId()
	}
	return sender.GetAddress()
}
