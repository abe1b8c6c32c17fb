package client

import (
	"strings"
	"time"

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

// WithLeaseLength makes leases lapse sooner.
func WithLeaseLength(length time.Duration) Option { return func(c *Client) { c.leaseLength = length } }

// WithFlightTimeout changes how long a send waits for a silent broker.
func WithFlightTimeout(timeout time.Duration) Option {
	return func(c *Client) { c.flightTimeout = timeout }
}

// WithListingWait changes how long sends wait for the route of a topic that they have created.
func WithListingWait(wait time.Duration) Option { return func(c *Client) { c.listingWait = wait } }

// WithAttemptPause changes how long a message rests before it is tried again in the client.
func WithAttemptPause(pause time.Duration) Option { return func(c *Client) { c.attemptPause = pause } }
