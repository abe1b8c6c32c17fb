package client

import "github.com/asynkron/protoactor-go/actor"

// ActorSystem returns the system that the client's own actors run in, for
// actors.Census and actors.Trace. Close shuts it down.
func (c *Client) ActorSystem() *actor.ActorSystem { return c.system }
