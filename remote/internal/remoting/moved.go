package remoting

import (
	"cmp"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/remote/internal/edge"
	"github.com/troupemq/troupe/remote/internal/remoting/translate"
)

// When a member of a group ends, its clients move to new connections. Such a client says who it is only
// with its next heartbeat, and may wait for the pulls that it made on the old connection. Each takes up to 30 s.

const (
	// A consumer is left out of its group's list for restartTime, and told to look at the list every restartPause.
	// It asks one of its topic's brokers at random, so it may need several looks to meet this one.
	restartTime  = 500 * time.Millisecond
	restartPause = 100 * time.Millisecond
	// maxHelpedGroups bounds the consumer groups that one connection helps, and the producer groups.
	maxHelpedGroups = 1000
	// nobody is the only name on that list, since clients pass over an empty one.
	nobody = "(the consumer has moved, and starts its pulls again)"
)

// arrival is what a connection has seen of the client on it.
type arrival struct {
	announced, pulled bool
	// restartEnds is by group.
	restartEnds map[string]time.Time
	// producer is the heartbeat that the connection has made up from its sends, or nil.
	producer *messages.Heartbeat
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
	if _, done := a.restartEnds[group]; done || len(a.restartEnds) >= maxHelpedGroups || len(group) > messages.MaxGroupBytes {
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

// helpMovedProducer announces a producer that has yet to do so itself, if its send will be followed by a reply or a check-back.
func (c *connection) helpMovedProducer(send *translate.Send) {
	if c.arrival.announced || !c.Balanced && !c.Voting {
		return
	}
	group, clientID := send.Producer(&c.request)
	if group == "" || len(group) > messages.MaxGroupBytes {
		return
	}
	last := c.arrival.producer
	groups, lastID := last.GetProducerGroups(), last.GetClient().GetId()
	clientID = cmp.Or(clientID, lastID, c.peer.String())
	switch known := slices.Contains(groups, group); {
	case known && clientID == lastID, len(groups) >= maxHelpedGroups:
		return
	case !known:
		groups = append(slices.Clip(groups), group)
	}
	client := &messages.Client{Id: clientID, Address: c.peer.String(), Language: c.request.Language.String(), Version: c.request.Version}
	c.arrival.producer = &messages.Heartbeat{Client: client, ProducerGroups: groups}
	beat := proto.CloneOf(c.arrival.producer)
	if grant, refusal := c.authorize(beat); refusal == nil && edge.TakeForCall(c.Budget, edge.Plain, 0) == nil {
		unheard := &call{Call: translate.Call{Origin: translate.Origin{OneWay: true}, Asked: beat}}
		c.ask(grant, beat, pendingCall{Deadline: c.now.Add(c.Limits.Answer), State: unheard})
	}
}
