package remoting

import (
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
)

// When a member of a group ends, its consumers move to new connections. Such a consumer says what it wants only
// with its next heartbeat, and may wait for the pulls that it made on the old connection. Each takes up to 30 s.

const (
	// A consumer is left out of its group's list for restartTime, and told to look at the list every restartPause.
	// It asks one of its topic's brokers at random, so it may need several looks to meet this one.
	restartTime  = 500 * time.Millisecond
	restartPause = 100 * time.Millisecond
	// maxRestartedGroups bounds the groups that one connection does this for.
	maxRestartedGroups = 1000
	// nobody is the only name on that list, since clients pass over an empty one.
	nobody = "(the consumer has moved, and starts its pulls again)"
)

// arrival is what a connection has seen of the consumer on it.
type arrival struct {
	announced, pulled bool
	// restartEnds is by group.
	restartEnds map[string]time.Time
}

// helpMovedConsumer may change a request of the current frame, or give the answer to it. Otherwise it returns nil.
func (c *connection) helpMovedConsumer(asked proto.Message) (answer proto.Message) {
	if !c.Balanced && !c.Voting {
		return nil
	}
	switch a := &c.arrival; request := asked.(type) {
	case *messages.Heartbeat:
		a.announced = true
	case *messages.Pull:
		a.pulled = true
		if !a.announced && request.Subscription == nil {
			c.helpUnknownReader(request)
		}
	case *messages.CommitOffset: // which shows that it has queues here
		if (!a.announced || c.Balanced && !a.pulled) && c.request.WaitsOutRequests() {
			c.restartPulls(request.Group)
		}
	case *messages.GetMembers:
		if c.now.Before(a.restartEnds[request.Group]) {
			return &messages.Members{ClientIds: []string{nobody}}
		}
	}
	return nil
}

// helpUnknownReader deals with a pull that would be refused for want of a heartbeat.
func (c *connection) helpUnknownReader(pull *messages.Pull) {
	switch {
	case c.request.WaitsOutRequests():
		c.restartPulls(pull.Group)
	case c.Balanced && c.request.ChecksTagsItself(): // so it may be given every message; its heartbeat is on its way
		pull.Subscription = &messages.Subscription{Topic: pull.Topic, Expression: "*"}
	}
}

// restartPulls has the consumer give up its queues and take them again, once. It then goes
// on from its committed offsets with new pulls, and sends a heartbeat, as after any rebalance.
func (c *connection) restartPulls(group string) {
	a := &c.arrival
	if _, done := a.restartEnds[group]; done || len(a.restartEnds) >= maxRestartedGroups || len(group) > messages.MaxGroupBytes {
		return
	}
	if a.restartEnds == nil {
		a.restartEnds = map[string]time.Time{}
	}
	a.restartEnds[group] = c.now.Add(restartTime)
	for after := time.Duration(0); after <= restartTime; after += restartPause {
		time.AfterFunc(after, func() {
			if !c.finished.Load() {
				c.System.Root.Send(c.pid.Load(), &messages.MembersChanged{Group: group})
			}
		})
	}
}
