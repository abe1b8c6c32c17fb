package client

import (
	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupemq/troupe/actors/internal/kit"
)

// The SDK's actors speak protobuf to the servers. Among themselves they also pass
// Go values, which carry the caller's functions and contexts and never leave the process.
type (
	// ready is answered once the route watcher, the producer and the announcer exist.
	ready struct{}
	// openReader is answered with the PID of a keeper for the subscription.
	openReader struct{ *subscription }
)

// root supervises the client's actors, and keeps one member for each consumer group.
type root struct {
	client  *Client
	servers []string
	members map[string]*actor.PID
}

func rootProps(c *Client, servers []string) *actor.Props {
	r := &root{c, servers, map[string]*actor.PID{}}
	return kit.Props(c.log, func() kit.Actor { return r }, kit.TopLevel, kit.Parent)
}

func (r *root) Receive(ctx *kit.Context) {
	c := r.client
	switch msg := ctx.Message().(type) {
	case ready:
		c.routes = ctx.SpawnPrefix(routesProps(c, r.servers), "routes")
		c.producer = ctx.SpawnPrefix(producerProps(c), "producer")
		c.announcer = ctx.SpawnPrefix(announcerProps(c), "announcer")
		reply(ctx, ctx.Sender(), msg)
	case subscribe:
		if r.members[msg.group] == nil {
			r.members[msg.group] = ctx.SpawnPrefix(memberProps(c, msg.group), "consumer/"+msg.group)
		}
		ctx.Forward(r.members[msg.group])
	case unsubscribe:
		ctx.Forward(r.members[msg.group])
	case openReader:
		reply(ctx, ctx.Sender(), ctx.SpawnPrefix(keeperProps(msg.subscription), "reader/"+msg.topic))
	}
}

// reply answers a Client.ask with any value, or with an error.
func reply(ctx *kit.Context, asker *actor.PID, answer any) {
	if answer == nil {
		answer = struct{}{}
	}
	if asker != nil {
		ctx.Send(asker, answer)
	}
}
