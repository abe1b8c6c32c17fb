package queue

import (
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/internal/catalog"
	"github.com/troupemq/troupe/actors/internal/knowngroups"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
	"github.com/troupemq/troupe/storage"
	"github.com/troupemq/troupe/storage/consumequeue"
)

const (
	findTimeout = 2500 * time.Millisecond
	// choiceTime is how long after a group is first seen its clients may choose where it starts.
	choiceTime = time.Minute
	// maxUndecided bounds the clients of one queue that are choosing. One that is forgotten may read more.
	maxUndecided = 256
)

// undecidedClient is a client that was left to choose where its group starts.
type undecidedClient struct {
	group   string
	session actorkit.Session
}

// leftToClient is NOT_FOUND for a known group, which must not start after the offset latest.
type leftToClient struct {
	*messages.Error
	latest int64
}

// onFindStart answers a group that has committed nothing in this queue.
func (q *queue) onFindStart(asker *actor.PID, msg *messages.GetOffset) {
	record := q.View.Subscribers.Get(msg.Group, q.topic)
	switch {
	case q.topic == messages.RetryTopic(msg.Group):
		q.ctx.Answer(asker, &messages.Offset{Offset: q.entries.Start()})
	case record.Known() || !(knowngroups.Key{Group: msg.Group, Topic: q.topic}).Tracked():
		q.locate(asker, msg, record)
	default:
		q.ctx.Ask(q.Subscribers, &messages.FindSubscriber{Group: msg.Group, Topic: q.topic}, findTimeout, func(answer proto.Message) {
			q.followOpening()
			found, refusal := actorkit.As[*messages.SubscriberFound](answer)
			switch {
			case refusal == nil:
				q.locate(asker, msg, found.Subscriber)
			case msg.CommittedOnly: // such a client waits
				q.ctx.Answer(asker, messages.Errorf(messages.Error_UNAVAILABLE, "%s", refusal.Text))
			default:
				q.ctx.Answer(asker, &messages.Offset{Offset: q.entries.Start()})
			}
		})
	}
}

// startRule returns the rule for a group, whose record is nil if it has none.
func (q *queue) startRule(msg *messages.GetOffset, record *messages.Subscriber) startRule {
	rule := startRule{asked: msg, id: q.id, topic: q.config(), store: q.opened.Reader, youngBytes: q.View.YoungBytes(), record: record,
		retries: q.topic == messages.RetryTopic(msg.Group)}
	if record.Known() {
		rule.share = record.ShareOf(q.View.Settings().Name)
		age := q.View.Now().Sub(time.UnixMilli(rule.share.GetSinceMs()))
		// A follower cannot tell whether the group has chosen and committed since.
		rule.choosing = record.Choice == messages.Subscriber_OWN && age.Abs() < choiceTime && q.View.Leadership().Leader
	}
	return rule
}

// locate finds the start of a group, whose record is nil if it has none.
func (q *queue) locate(asker *actor.PID, msg *messages.GetOffset, record *messages.Subscriber) {
	r := q.newQuery(asker, true, q.startRule(msg, record).answer)
	r.then = func(q *queue, answer proto.Message) {
		left, choosing := answer.(leftToClient)
		if choosing {
			if q.undecided == nil || len(q.undecided) >= maxUndecided {
				q.undecided = map[undecidedClient]int64{}
			}
			q.undecided[undecidedClient{msg.Group, actorkit.SessionOf(asker)}] = left.latest
			answer = left.Error
		}
		q.ctx.Answer(asker, answer)
	}
	q.start(r)
}

// keepChoice commits the offset of an undecided client's first pull. Its client may not commit until
// it has had a message, and must not choose again, further on, when it next starts.
func (q *queue) keepChoice(asker *actor.PID, msg *messages.Pull) {
	who := undecidedClient{msg.Group, actorkit.SessionOf(asker)}
	latest, choosing := q.undecided[who]
	if !choosing {
		return
	}
	delete(q.undecided, who)
	group := q.View.Groups.Get(msg.Group)
	if group != nil && msg.CommitOffset == nil {
		commit := &messages.CommitOffset{Group: msg.Group, Topic: q.topic, QueueId: q.id.Queue, Offset: min(msg.Offset, latest)}
		q.ctx.Send(group.PID, &local.CommitOfPull{SessionAddress: who.session.Address, SessionId: who.session.ID, Commit: commit})
	}
}

// startRule says where a group starts in a queue in which it has no offset.
type startRule struct {
	asked      *messages.GetOffset
	id         messages.QueueID
	topic      *messages.Topic
	store      *storage.Reader
	youngBytes int64
	// record and share may be nil.
	record *messages.Subscriber
	share  *messages.Subscriber_Share
	// choosing: the group has only just been seen, and its clients decide where it starts.
	choosing bool
	// retries: the queue is one of the group's retry topic.
	retries bool
}

func (r startRule) answer(entries *consumequeue.Queue) (proto.Message, error) {
	start := &messages.Offset{Offset: entries.Start()}
	if r.newToGroup() {
		return start, nil
	}
	young, err := r.young(entries)
	if err != nil || young {
		return start, err
	}
	if !r.record.Known() {
		return catalog.NoOffset(r.asked), nil
	}
	joined, err := r.joinedAt(entries)
	switch {
	case err != nil:
		return nil, err
	case r.asked.FromTimeMs != nil:
		chosen, err := entries.OffsetAt(*r.asked.FromTimeMs)
		return &messages.Offset{Offset: min(chosen, joined)}, err
	case r.record.Choice == messages.Subscriber_LAST:
		return &messages.Offset{Offset: joined}, nil
	case r.choosing || entries.State().Count(joined, entries.End()) == 0:
		return leftToClient{catalog.NoOffset(r.asked), joined}, nil
	}
	return start, nil // the client might choose to pass over messages from after it came, or want older ones
}

// predict gives the earliest and the latest start that answer may lead the group's clients to.
func (r startRule) predict(entries *consumequeue.Queue) (proto.Message, error) {
	start := entries.Start()
	switch {
	case r.retries || r.newToGroup():
		return &local.StartPredicted{Earliest: start, Latest: start}, nil
	case !r.record.Known():
		return &local.StartPredicted{Earliest: start, Latest: entries.End()}, nil
	}
	young, err := r.young(entries)
	if err != nil || young && !r.record.StartsByTime {
		return &local.StartPredicted{Earliest: start, Latest: start}, err
	}
	joined, err := r.joinedAt(entries)
	if !young && r.record.Choice == messages.Subscriber_LAST {
		return &local.StartPredicted{Earliest: joined, Latest: joined}, err
	}
	return &local.StartPredicted{Earliest: start, Latest: joined}, err
}

// newToGroup reports whether a known group could not read this queue when it was first seen.
func (r startRule) newToGroup() bool {
	if !r.record.Known() {
		return false
	}
	placed := r.record.Placement
	madeSince := placed != nil && (placed.Generation != r.id.Generation || int(r.id.Queue) >= len(placed.Ends))
	return madeSince || r.id.Queue >= r.share.GetReadQueues()
}

// young is the rule of RocketMQ's ConsumerManageProcessor: a queue whose first message is
// still recent is read from its start, whatever the client is set to. So is an empty one,
// as in RocketMQ 4.9: a message could arrive before the client has asked for the end.
// For a known group, what counts is whether the queue was young when the group came.
func (r startRule) young(entries *consumequeue.Queue) (bool, error) {
	if r.asked.CommittedOnly || !entries.Untrimmed(r.topic) {
		return false, nil
	}
	if entries.Start() == entries.End() {
		return true, nil
	}
	behind, err := entries.BytesBehind(entries.Start())
	placed := r.record.GetPlacement()
	if placed == nil {
		return behind <= r.youngBytes, err
	}
	return behind <= r.store.Log.End()-placed.YoungFrom, err
}

// joinedAt is the queue's end when the group was first seen. The time gives that even if this
// broker heard of the group later, and the placement bounds it even if the clock has jumped.
func (r startRule) joinedAt(entries *consumequeue.Queue) (int64, error) {
	offset, err := entries.OffsetAt(r.share.SinceMs)
	placed := r.record.Placement
	if placed != nil {
		offset = min(offset, placed.Ends[r.id.Queue])
	}
	return max(offset, entries.Start()), err
}
