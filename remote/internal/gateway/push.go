package gateway

import (
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/remote/internal/wire"
)

// onPush turns a message from the broker into a request to the client.
func (c *connection) onPush(msg proto.Message) {
	switch msg := msg.(type) {
	case *messages.MembersChanged:
		c.notify(reply{code: codeMembersChanged, fields: []field{text("consumerGroup", msg.Group)}})
	default:
		c.Log.Debug("a message has no RocketMQ frame", "peer", c.peer, "type", proto.MessageName(msg))
	}
}

// notify sends a one-way request, in the encoding that the client last used.
func (c *connection) notify(content reply) {
	c.lastPush++
	c.write(c.request.encoding, c.lastPush, wire.FlagOneWay, content)
}
