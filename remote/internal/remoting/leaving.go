package remoting

import (
	"time"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/remote/internal/edge"
)

// leavingGrace is how long reads are waited for once the peer has ended its input. It has
// most likely gone, but one that has only closed its own half of the socket looks the same.
const leavingGrace = 250 * time.Millisecond

// hastenReads keeps long reads from holding open the connection of a peer that has left.
// The broker stops them once the actor has ended. A shutdown, which ends the input too, waits for them.
func (c *connection) hastenReads() {
	if !c.inputEnded || c.peerLeft || c.reader.stopping.Load() {
		return
	}
	c.peerLeft = true
	for _, id := range c.calls.IDs(edge.Plain) {
		switch c.calls.State(id).Asked.(type) {
		case *messages.Pull, *messages.Pop, *messages.Peek, *messages.GetQueue, *messages.SearchOffset, *messages.FindMessages, *messages.GetMessage:
			c.calls.HastenCall(id, c.now.Add(leavingGrace))
		}
	}
}
