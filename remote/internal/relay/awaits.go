package relay

import "github.com/asynkron/protoactor-go/actor"

// Awaits implements rpc.Asker. Nobody waits for a call that was cancelled, or whose deadline has passed.
func (s sessionProcess) Awaits(sender *actor.PID) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.calls.State(sender.RequestId)
	return c != nil && c.late == nil
}
