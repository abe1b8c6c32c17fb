package link

import "github.com/asynkron/protoactor-go/actor"

// Awaits implements rpc.Asker. A relayed client may have gone although its node's stream goes on.
func (s *stream) Awaits(sender *actor.PID) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.cause == nil && (!s.isRelayed(sender.Id) || s.clients[sender.Id] != nil)
}

// Awaits implements rpc.Asker.
func (unreachable) Awaits(*actor.PID) bool { return false }
