package grpcapi

import (
	"cmp"
	"context"
	"slices"
	"time"

	v2 "github.com/apache/rocketmq-clients/golang/v5/protocol/v2"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/rpc"
)

// The limits of RocketMQ's proxy.
const (
	maxReceiveMessages = 32
	minInvisible       = 10 * time.Second
	maxInvisible       = 12 * time.Hour
	maxPoll            = 20 * time.Second
	// renewedInvisible is the first invisible time of a push consumer's message.
	renewedInvisible = time.Minute
)

const (
	maxAttemptIDBytes = 128
	// minPoll keeps a client that asks for no wait from spinning.
	minPoll = 100 * time.Millisecond
	// pollMargin is left of a call's deadline, so that the reply arrives in time.
	pollMargin = time.Second
	// pollTurn is how long a receive waits at one of several brokers, or for a topic to be created, before it looks again.
	pollTurn = 250 * time.Millisecond
	// turnTimeout is how long one of several brokers has to answer, before the receive goes on without it.
	turnTimeout = 2 * time.Second
)

type receiveStream = v2.MessagingService_ReceiveMessageServer

// taken is what a receive has taken from a broker.
type taken struct {
	broker string
	pop    *messages.Pop
	popped *messages.Popped
}

// ReceiveMessage takes messages for a group, or waits for some. The reply is a status, the messages, and a time.
func (s *Service) ReceiveMessage(request *v2.ReceiveMessageRequest, stream receiveStream) error {
	c, status := s.begin(stream.Context())
	if status != nil {
		return replyWithout(stream, status)
	}
	defer c.end()
	found, status := c.receive(stream.Context(), request)
	if status != nil {
		return replyWithout(stream, s.noted(stream.Context(), status))
	}
	return c.reply(stream, found)
}

func (c call) receive(ctx context.Context, request *v2.ReceiveMessageRequest) (taken, *v2.Status) {
	pop, status := c.popOf(request)
	if status != nil {
		return taken{}, status
	}
	if status := c.checkUnsent(c.client); status != nil {
		return taken{}, status
	}
	f := filter{pop.Subscription.Language, pop.Subscription.Expression}
	if status := c.client.membership.add(interest{pop.Group, pop.Topic}, f); status != nil {
		return taken{}, status
	}
	named := request.MessageQueue.GetBroker().GetName()
	c.doubtLastReply(ctx, pop, named)
	ownPoll, terminated := c.client.membership.forReceive()
	now := time.Now()
	until := now.Add(pollTime(ctx, request, ownPoll, now))
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stop := context.AfterFunc(terminated, cancel)
	defer stop()

	p := poller{call: c, pop: pop, named: named, until: until}
	found, status := p.run(ctx)
	if status != nil && terminated.Err() != nil {
		return taken{}, noMessage
	}
	return found, status
}

var noMessage = &v2.Status{Code: v2.Code_MESSAGE_NOT_FOUND, Message: "no new message"}

// popOf checks a request and translates it. The queue id is ignored, as on RocketMQ's proxy.
func (c call) popOf(request *v2.ReceiveMessageRequest) (*messages.Pop, *v2.Status) {
	group, topic := request.Group.GetName(), request.MessageQueue.GetTopic().GetName()
	f, badFilter := filterOf(request.FilterExpression)
	if status := cmp.Or(c.checkReader(group, topic), badFilter); status != nil {
		return nil, status
	}
	invisible := request.InvisibleDuration.AsDuration()
	if request.AutoRenew {
		invisible = renewedInvisible
	}
	switch {
	case invisible < minInvisible || invisible > maxInvisible:
		return nil, failure(v2.Code_ILLEGAL_INVISIBLE_TIME, "the invisible duration is %v; it may be %v to %v", invisible, minInvisible, maxInvisible)
	case request.LongPollingTimeout.AsDuration() < 0:
		return nil, failure(v2.Code_ILLEGAL_POLLING_TIME, "the polling time is negative")
	case request.BatchSize <= 0:
		return nil, failure(v2.Code_BAD_REQUEST, "the batch size is %d; it must be 1 or more", request.BatchSize)
	case len(request.GetAttemptId()) > maxAttemptIDBytes:
		return nil, failure(v2.Code_BAD_REQUEST, "the attempt id has more than %d bytes", maxAttemptIDBytes)
	}
	return &messages.Pop{
		Group:        group,
		Topic:        topic,
		MaxMessages:  min(request.BatchSize, maxReceiveMessages),
		InvisibleMs:  invisible.Milliseconds(),
		Subscription: f.on(topic),
		Renew:        request.AutoRenew,
		AttemptId:    request.GetAttemptId(),
		WithRetries:  !messages.IsRetryTopic(topic),
	}, nil
}

// pollTime says how long a receive waits. Go's simple consumer has its polling time only in its Settings.
func pollTime(ctx context.Context, request *v2.ReceiveMessageRequest, ownPoll time.Duration, now time.Time) time.Duration {
	poll := cmp.Or(ownPoll, maxPoll)
	if request.LongPollingTimeout != nil {
		poll = request.LongPollingTimeout.AsDuration()
	}
	poll = min(max(poll, minPoll), maxPoll)
	if deadline, ok := ctx.Deadline(); ok {
		left := deadline.Sub(now)
		poll = min(poll, max(left-pollMargin, left/2))
	}
	return poll
}

// poller pops until it has messages or its time is up. A push consumer has a receive going for each broker.
// A simple consumer has one, and would wait at an empty broker while another has messages: so its
// receive goes round all of them, beginning with the one that it names.
type poller struct {
	call
	pop   *messages.Pop
	named string
	until time.Time
	// failed lists the brokers that this receive goes on without, and failure is why the last one failed.
	failed  []string
	failure *v2.Status
}

func (p *poller) run(ctx context.Context) (taken, *v2.Status) {
	for {
		brokers, status := p.brokers(ctx)
		if status != nil {
			return taken{}, status
		}
		var found taken
		switch len(brokers) {
		case 0:
			status = p.pause(ctx)
		case 1:
			found, status = p.waitAt(ctx, brokers[0])
		default:
			found, status = p.goRound(ctx, brokers)
		}
		if status != nil || found.popped != nil {
			return found, status
		}
		if time.Until(p.until) < time.Millisecond || ctx.Err() != nil {
			return taken{}, noMessage
		}
	}
}

// brokers lists those to ask, the named one first. There are none while the topic does not exist.
func (p *poller) brokers(ctx context.Context) (brokers []string, _ *v2.Status) {
	found, status := p.routeOf(ctx, p.pop.Topic)
	if status != nil || found.planned {
		return nil, status
	}
	for _, q := range found.Queues {
		if readable(q) > 0 && !slices.Contains(p.failed, q.BrokerName) {
			brokers = append(brokers, q.BrokerName)
		}
	}
	if len(brokers) == 0 {
		return nil, cmp.Or(p.failure, noReadableQueue(p.pop.Topic))
	}
	at := slices.Index(brokers, p.named)
	if len(brokers) == 1 || at >= 0 && p.pop.Renew {
		return brokers[max(at, 0):][:1], nil
	}
	if at > 0 {
		brokers = slices.Concat(brokers[at:], brokers[:at])
	}
	leaderless := func(broker string) bool { return !found.hasMaster(broker) }
	if led := slices.DeleteFunc(slices.Clone(brokers), leaderless); len(led) > 0 {
		return led, nil
	}
	return brokers, nil
}

// waitAt waits at one broker for all the time that is left.
func (p *poller) waitAt(ctx context.Context, broker string) (taken, *v2.Status) {
	found, refusal := p.popAt(ctx, broker, time.Until(p.until))
	outOfDate := refusal.GetCode() == messages.Error_NO_TOPIC
	if found.popped != nil || refusal != nil && !outOfDate {
		return found, refused(refusal)
	}
	return taken{}, p.pause(ctx)
}

// goRound asks each broker once, and waits a little at the last. It fails only if all of them do.
func (p *poller) goRound(ctx context.Context, brokers []string) (taken, *v2.Status) {
	failures := 0
	for i, broker := range brokers {
		hold := time.Duration(0)
		if i == len(brokers)-1 {
			hold = min(max(time.Until(p.until), 0), pollTurn)
		}
		turn, cancel := context.WithTimeout(ctx, hold+turnTimeout)
		found, refusal := p.popAt(turn, broker, hold)
		cancel()
		if found.popped != nil {
			return found, nil
		}
		if refusal != nil {
			failures++
			p.failed, p.failure = append(p.failed, broker), refused(refusal)
		}
	}
	if failures == len(brokers) {
		return taken{}, p.failure
	}
	return taken{}, nil
}

// pause waits a little, if there is time left, before a topic is looked up again.
func (p *poller) pause(ctx context.Context) *v2.Status {
	select {
	case <-p.relay.Draining():
		return failure(v2.Code_INTERNAL_SERVER_ERROR, "the node is shutting down")
	default:
		rpc.Sleep(ctx, min(time.Until(p.until), pollTurn))
		return nil
	}
}

func (p *poller) popAt(ctx context.Context, broker string, hold time.Duration) (taken, *messages.Error) {
	began := time.Now()
	if refusal := p.join(ctx, broker); refusal != nil {
		return taken{}, refusal
	}
	pop := proto.CloneOf(p.pop) // nobody changes a message once it is sent
	pop.HoldMs = max(hold-time.Since(began), 0).Milliseconds()
	popped, refusal := ask[*messages.Popped](ctx, p.call, broker, pop)
	if len(popped.GetRecords()) == 0 {
		return taken{}, refusal
	}
	return taken{broker, pop, popped}, nil
}
