// Package lookup is the actor that finds messages by key and by offset id.
package lookup

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"math"
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/internal/catalog"
	"github.com/troupemq/troupe/actors/internal/view"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/budget"
	"github.com/troupemq/troupe/messages/local"
	"github.com/troupemq/troupe/messages/rpc"
	"github.com/troupemq/troupe/storage/commitlog"
	"github.com/troupemq/troupe/storage/keyindex"
)

const (
	defaultMessages = 64
	maxMessages     = 1024
	maxFoundBytes   = 15 << 20

	maxReads   = 4
	maxWaiting = 1024
	// A request waits this long for the index and for its turn, which is less than clients wait.
	waitTimeout = 2 * time.Second
	// maxSearchTime ends a search that nobody can be waiting for any more.
	maxSearchTime = 30 * time.Second
	// maxTries bounds how often one request has damaged files rebuilt.
	maxTries = 4
)

// Props describe the lookup actor. It asks reput what state the messages are in that an operator searches for.
func Props(v *view.View, log *slog.Logger, reput *actor.PID) *actor.Props {
	return actorkit.Props(log, func() actorkit.Actor {
		return &lookup{view: v, reput: reput, reading: map[*request]context.CancelFunc{}}
	})
}

// lookup owns the key index. It takes GetMessage, FindMessages and SearchMessages, and Recovered
// and PruneKeyIndex, which are not answered. A restart refuses the requests under way,
// and takes up the index from its files.
type lookup struct {
	view  *view.View
	reput *actor.PID
	ctx   *actorkit.Context
	indexer

	// asking has the searches that wait for reput.
	asking  []*request
	waiting []*request
	reading map[*request]context.CancelFunc
}

// request is a FindMessages if it has a query, a SearchMessages if it has a search, and otherwise a GetMessage.
type request struct {
	asker *actor.PID
	// client is whose share it comes from.
	client string
	topic  string
	query  *keyindex.Query
	search *searchRequest
	// logOffset is the message's id, or how far the index must reach for the query or the search.
	logOffset int64
	// reads counts the times that it has been tried.
	reads   int
	timeout *actorkit.Timer
	// lease is held while it reads.
	lease *budget.Lease
}

func (l *lookup) Receive(ctx *actorkit.Context) {
	l.ctx = ctx
	switch msg := ctx.Message().(type) {
	case *actor.Started, *local.Recovered, *local.PruneKeyIndex:
		l.step()
	case *messages.GetMessage:
		l.admit(&request{asker: ctx.Sender(), logOffset: msg.LogOffset})
	case *messages.FindMessages:
		if query, refusal := l.queryOf(msg); refusal != nil {
			ctx.Respond(refusal)
		} else {
			l.admit(&request{asker: ctx.Sender(), topic: msg.Topic, query: query, logOffset: l.view.Opened().Reader.Log.Applied()})
		}
	case *messages.SearchMessages:
		l.beginSearch(msg)
	case *actor.Restarting, *actor.Stopping:
		for r, cancel := range l.reading {
			cancel()
			r.lease.Release()
			l.waiting = append(l.waiting, r)
		}
		for _, r := range slices.Concat(l.waiting, l.asking) {
			ctx.Answer(r.asker, unavailable("the look-up was interrupted; try again"))
		}
	}
}

func unavailable(format string, args ...any) *messages.Error {
	return messages.Errorf(messages.Error_UNAVAILABLE, format, args...)
}

func (l *lookup) queryOf(msg *messages.FindMessages) (*keyindex.Query, *messages.Error) {
	settings, topic := l.view.Settings(), l.view.Topics.Get(msg.Topic)
	switch {
	case !settings.KeyIndex:
		return nil, messages.Errorf(messages.Error_NOT_SUPPORTED, noIndex)
	case msg.Key == "":
		return nil, messages.Errorf(messages.Error_BAD_REQUEST, "the key to look for is empty")
	case topic == nil:
		return nil, messages.Errorf(messages.Error_NOT_FOUND, "%s", catalog.NoTopic(msg.Topic).Text)
	}
	query := &keyindex.Query{Generation: topic.Config.Generation, Key: msg.Key, Unique: msg.Unique,
		FromMS: math.MinInt64, ToMS: math.MaxInt64, MaxMessages: defaultMessages, MaxBytes: maxFoundBytes, Host: settings.Host()}
	if msg.MaxMessages > 0 {
		query.MaxMessages = min(int(msg.MaxMessages), maxMessages)
	}
	if !msg.Unique {
		query.FromMS = msg.FromMs
		query.ToMS = cmp.Or(msg.ToMs, query.ToMS)
	}
	query.Hidden = func(logOffset, storeTimeMS int64) bool { return l.view.Hides(topic, logOffset, storeTimeMS) }
	return query, nil
}

// admit queues a request until the index reaches it and a read is free.
func (l *lookup) admit(r *request) {
	if len(l.waiting) >= maxWaiting {
		l.ctx.Answer(r.asker, unavailable("%d look-ups are waiting already; try again later", maxWaiting))
		return
	}
	r.client = actorkit.ClientOf(l.ctx.ActorSystem(), r.asker)
	if len(l.waiting) >= maxClientWaiting && l.countWaiting(r.client) >= maxClientWaiting {
		l.ctx.Answer(r.asker, unavailable("%d look-ups of this connection are waiting already; try again later", maxClientWaiting))
		return
	}
	l.waiting = append(l.waiting, r)
	r.timeout = l.ctx.After(waitTimeout, func() {
		l.waiting = slices.DeleteFunc(l.waiting, func(other *request) bool { return other == r })
		switch {
		case l.ready(r):
			l.ctx.Answer(r.asker, unavailable("the disk is busy with other look-ups; try again later"))
		case r.search != nil: // it finds what it can, and says why that is not all
			r.search.patience = waited
			l.admit(r)
		default:
			l.ctx.Answer(r.asker, l.progress())
		}
	})
	l.serve()
	if !l.ready(r) {
		l.step()
	}
}

func (l *lookup) ready(r *request) bool {
	if r.search != nil {
		return r.search.patience != waits || l.indexGap(r) == ""
	}
	return r.query == nil || l.covers(r.logOffset)
}

// serve starts the requests that can be started, and passes over those whose clients have gone.
func (l *lookup) serve() {
	for len(l.reading) < maxReads {
		r := l.nextToRead()
		if r == nil {
			return
		}
		replies := l.view.Budget.Replies
		hasRoom := replies.TryTake(r.mostBytes())
		if !hasRoom && len(l.reading) > 0 { // most likely those will not need all that they have taken
			return
		}
		l.waiting = slices.DeleteFunc(l.waiting, func(other *request) bool { return other == r })
		r.timeout.Stop()
		switch {
		case !hasRoom:
			l.ctx.Answer(r.asker, unavailable("%v", replies.Full()))
		case !rpc.Awaits(l.ctx.ActorSystem(), r.asker):
			replies.Return(r.mostBytes())
			l.ctx.Answer(r.asker, unavailable("the look-up's client has gone"))
		default:
			r.lease = replies.Lease(r.mostBytes())
			l.read(r)
		}
	}
}

// mostBytes is the memory that a request has before it reads. One message is read first, and counted then.
func (r *request) mostBytes() int64 {
	if r.query != nil || r.search != nil && r.search.LogOffset == nil {
		return maxFoundBytes
	}
	return 0
}

// charge has the memory of what was found travel with it, or refuses it if there is none.
func (l *lookup) charge(answer proto.Message) proto.Message {
	found, hasRecords := answer.(*messages.Found)
	if !hasRecords {
		return answer
	}
	replies, bytes := l.view.Budget.Replies, min(int64(cap(found.Records)), budget.LargestBytes)
	if !replies.TryTake(bytes) {
		return unavailable("%v", replies.Full())
	}
	found.SetLease(replies.Lease(bytes))
	return found
}

func (l *lookup) read(r *request) {
	ctx, cancel := context.WithCancel(context.Background())
	l.watch(r, cancel, l.ctx.Now().Add(maxSearchTime))
	l.reading[r] = cancel
	work := l.workOf(r)
	var answer proto.Message
	l.ctx.Go(func() (err error) {
		answer, err = work(ctx)
		return err
	}, func(err error) {
		cancel()
		r.timeout.Stop()
		delete(l.reading, r)
		r.reads++
		r.lease.Release()
		switch {
		case err == nil && r.search.shouldWait(answer):
			r.search.patience = waits
			l.admit(r)
		case err == nil:
			l.ctx.Answer(r.asker, l.charge(answer))
		case errors.Is(err, keyindex.ErrDamaged) && r.reads < maxTries:
			l.admit(r)
		case errors.Is(err, commitlog.ErrClosed):
			l.ctx.Answer(r.asker, unavailable("the store is being recovered; try again"))
		case errors.Is(err, context.Canceled):
			l.ctx.Answer(r.asker, unavailable("the look-up took more than %v; try a shorter range of time", maxSearchTime))
		default:
			l.ctx.Answer(r.asker, messages.AsError(err))
		}
		l.serve()
	})
}

// workOf returns the part of a request that runs outside the actor.
func (l *lookup) workOf(r *request) func(context.Context) (proto.Message, error) {
	keys := l.keys
	switch {
	case r.search != nil:
		return l.newSearch(r).run
	case r.query != nil:
		return func(ctx context.Context) (proto.Message, error) { return r.find(ctx, keys) }
	}
	return func(context.Context) (proto.Message, error) { return r.get(l.view) }
}

func (r *request) find(ctx context.Context, keys *keyindex.Snapshot) (proto.Message, error) {
	records, err := keys.Find(ctx, *r.query)
	if len(records) == 0 {
		what := "key %.200q in that range of time"
		if r.query.Unique {
			what = "unique id %.200q"
		}
		return messages.Errorf(messages.Error_NOT_FOUND, "topic %s has no message with the "+what, r.topic, r.query.Key), err
	}
	found := &messages.Found{Records: records}
	found.IndexedLogOffset, found.IndexedTimeMs = keys.IndexedTo()
	return found, nil
}

func (r *request) get(v *view.View) (proto.Message, error) {
	store := v.Opened().Reader
	logOffset := store.LogOffsetOf(r.logOffset)
	record, err := store.Message(logOffset)
	if record == nil || v.Hides(v.Topics.Get(string(record.Topic())), logOffset, record.StoreTimeMS()) {
		return messages.Errorf(messages.Error_NOT_FOUND, "there is no message at log offset %d; this broker has the log from %d to %d",
			r.logOffset, store.MessageID(store.Log.Start()), store.MessageID(store.Log.Applied())), err
	}
	return &messages.Found{Records: record.AppendServed(nil, r.logOffset, v.Settings().Host())}, nil
}
