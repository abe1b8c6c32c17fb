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
	// maxSearches bounds how often one request has damaged files rebuilt.
	maxSearches = 4
)

func Props(v *view.View, log *slog.Logger) *actor.Props {
	return actorkit.Props(log, func() actorkit.Actor { return &lookup{view: v, reading: map[*request]context.CancelFunc{}} })
}

// lookup owns the key index. It takes GetMessage and FindMessages, and Recovered
// and PruneKeyIndex, which are not answered. A restart refuses the requests under way,
// and takes up the index from its files.
type lookup struct {
	view *view.View
	ctx  *actorkit.Context
	indexer

	waiting []*request
	reading map[*request]context.CancelFunc
}

// request is a FindMessages if it has a query, and otherwise a GetMessage.
type request struct {
	asker *actor.PID
	// client is whose share it comes from.
	client string
	topic  string
	query  *keyindex.Query
	// logOffset is the message's id, or how far the index must reach for the query.
	logOffset int64
	searches  int
	timeout   *actorkit.Timer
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
	case *actor.Restarting, *actor.Stopping:
		for r, cancel := range l.reading {
			cancel()
			r.lease.Release()
			l.waiting = append(l.waiting, r)
		}
		for _, r := range l.waiting {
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
		return nil, messages.Errorf(messages.Error_NOT_SUPPORTED, "this broker keeps no key index; set messageIndexEnable=true to look messages up by key")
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
		if l.ready(r) {
			l.ctx.Answer(r.asker, unavailable("the disk is busy with other look-ups; try again later"))
		} else {
			l.ctx.Answer(r.asker, l.progress())
		}
	})
	l.serve()
	if !l.ready(r) {
		l.step()
	}
}

func (l *lookup) ready(r *request) bool { return r.query == nil || l.covers(r.logOffset) }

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
	if r.query == nil {
		return 0
	}
	return maxFoundBytes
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
	keys := l.keys
	var answer proto.Message
	l.ctx.Go(func() (err error) {
		if r.query != nil {
			answer, err = r.find(ctx, keys)
		} else {
			answer, err = r.get(l.view)
		}
		return err
	}, func(err error) {
		cancel()
		r.timeout.Stop()
		delete(l.reading, r)
		r.searches++
		r.lease.Release()
		switch {
		case err == nil:
			l.ctx.Answer(r.asker, l.charge(answer))
		case errors.Is(err, keyindex.ErrDamaged) && r.searches < maxSearches:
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

const (
	// Short pauses spread the work of a busy log thinly.
	busyPause = 50 * time.Millisecond
	idlePause = time.Second
	// savePause follows a failure to change the index's files.
	savePause = 5 * time.Second
)

// indexer is the part of the actor that keeps the index up with the log, in steps
// that run outside it, one at a time.
type indexer struct {
	opened *view.Opened
	// index belongs to the step under way. keys is what the last one left, or nil.
	index *keyindex.Index
	keys  *keyindex.Snapshot

	// again: a step was called for during the one under way.
	stepping, again bool
	next            *actorkit.Timer
	// applied is where the log ended when the last step began.
	applied int64

	readFailure, saveFailure error
	saveAfter                time.Time
}

// covers reports whether the index of the store that is open now reaches a log offset.
func (l *lookup) covers(logOffset int64) bool {
	// The log may have lost its tail since the request came.
	return l.keys != nil && l.opened == l.view.Opened() && l.keys.UnindexedBytes(min(logOffset, l.opened.Reader.Log.Applied())) == 0
}

// progress is the answer for a query that the index is not ready for.
func (l *lookup) progress() *messages.Error {
	store := l.view.Opened().Reader
	applied := store.Log.Applied()
	total := max(1, applied-store.Log.Start())
	done := int64(0)
	if l.keys != nil {
		done = max(0, total-l.keys.UnindexedBytes(applied))
	}
	if failure := errors.Join(l.readFailure, l.saveFailure); failure != nil {
		return unavailable("the key index covers %d%% of the log, and is held up: %v", done*100/total, failure)
	}
	return unavailable("the key index is being built and covers %d%% of the log; try again later", done*100/total)
}

// step extends and saves the index a little, and arranges the next step.
func (l *lookup) step() {
	if l.stepping {
		l.again = true
		return
	}
	opened := l.view.Opened()
	l.again = false
	l.next.Stop()
	if opened != l.opened {
		l.indexer = indexer{opened: opened, index: opened.KeyIndex()}
	}
	l.stepping = true
	applied := opened.Reader.Log.Applied()
	s := step{index: l.index, opened: opened, extend: l.view.Settings().KeyIndex, save: !l.ctx.Now().Before(l.saveAfter)}
	l.ctx.Go(s.run, func(err error) {
		l.stepping = false
		l.keys = cmp.Or(s.keys, l.keys)
		l.note(&l.readFailure, err)
		if s.save {
			l.note(&l.saveFailure, s.saveFailure)
			if s.saveFailure != nil {
				l.saveAfter = l.ctx.Now().Add(savePause)
			}
		}
		l.serve()
		moved := applied != l.applied
		l.applied = applied
		switch {
		case s.more || l.again:
			l.step()
		case len(l.waiting) > 0 || moved && s.extend:
			l.next = l.ctx.After(busyPause, l.step)
		default:
			l.next = l.ctx.After(idlePause, l.step)
		}
	})
}

// note keeps the latest outcome of some work, and logs the first failure in a row.
func (l *lookup) note(last *error, err error) {
	if err != nil && *last == nil && !errors.Is(err, commitlog.ErrClosed) {
		l.ctx.Logger().Warn("the key index is held up; no message is lost, but look-ups by key may have to wait", "error", err)
	}
	*last = err
}

// step is one bounded piece of work on the index.
type step struct {
	index        *keyindex.Index
	opened       *view.Opened
	extend, save bool

	keys        *keyindex.Snapshot
	more        bool
	saveFailure error
}

func (s *step) run() (err error) {
	if s.extend {
		s.more, err = s.index.Extend()
	}
	if s.save && err == nil {
		s.saveFailure = s.opened.Do(func() error {
			if !s.extend { // files from when the index was on still go with retention
				return s.index.Prune()
			}
			wrote, err := s.index.Save()
			s.more = s.more || wrote
			return err
		})
	}
	s.keys = s.index.Snapshot()
	return err
}
