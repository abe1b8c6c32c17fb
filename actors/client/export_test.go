package client

import (
	"strings"

	"github.com/asynkron/protoactor-go/actor"
)

// StopPullLoops stops every pull loop from outside, and says how many there were.
func (c *Client) StopPullLoops() (stopped int) {
	for _, bucket := range c.system.ProcessRegistry.LocalPIDs.LocalPIDs {
		for _, id := range bucket.Keys() {
			if strings.Contains(id, "/pull/") {
				c.system.Root.Stop(actor.NewPID(c.system.Address(), id))
				stopped++
			}
		}
	}
	return stopped
}
