package client

import (
	"regexp"
	"time"

	"github.com/asynkron/protoactor-go/actor"
)

// StopPullLoops stops every pull loop in the client's system from outside, and says how many there were.
func (c *Client) StopPullLoops() int {
	return c.eachActor(regexp.MustCompile("/pull/"), c.cluster.System.Root.Stop)
}

// Nudge sends a message without meaning to the actors whose ids match, and says how many there were.
func (c *Client) Nudge(ids *regexp.Regexp) int {
	return c.eachActor(ids, func(pid *actor.PID) { c.cluster.System.Root.Send(pid, struct{}{}) })
}

func (c *Client) eachActor(ids *regexp.Regexp, visit func(*actor.PID)) (count int) {
	for _, bucket := range c.cluster.System.ProcessRegistry.LocalPIDs.LocalPIDs {
		for _, id := range bucket.Keys() {
			if ids.MatchString(id) {
				visit(c.cluster.System.NewLocalPID(id))
				count++
			}
		}
	}
	return count
}

// WithLeaseLength makes leases lapse sooner.
func WithLeaseLength(length time.Duration) Option {
	return func(c *Client) { c.consumers.LeaseLength = length }
}

// WithRequestTimeout changes how long a send waits for a silent broker.
func WithRequestTimeout(timeout time.Duration) Option {
	return func(c *Client) { c.producer.RequestTimeout = timeout }
}

// WithNewRouteWait changes how long sends wait for the route of a topic that they have created.
func WithNewRouteWait(wait time.Duration) Option {
	return func(c *Client) { c.producer.NewRouteWait = wait }
}

// WithAttemptPause changes how long a message rests before it is tried again in the client.
func WithAttemptPause(pause time.Duration) Option {
	return func(c *Client) { c.consumers.AttemptPause = pause }
}

// Inside runs the client's actors in a system that is not its own, and has dial name the servers' actors.
func Inside(system *actor.ActorSystem, dial func(address, target string) *actor.PID) Option {
	return func(c *Client) { c.cluster.System, c.cluster.Dial = system, dial }
}
