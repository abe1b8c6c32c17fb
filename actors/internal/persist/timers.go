package persist

import (
	"math"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
	"github.com/troupemq/troupe/storage/ledger"
	"github.com/troupemq/troupe/storage/timerindex"
)

const (
	// The writer gets this many timers at once, or entryBytes of them.
	timerBatch = 1000
	// The wall clock is read again this often, in case it has been set.
	longestTimerWait = time.Second
	timerRetryPause  = 100 * time.Millisecond
	// On a full disk, deliveries stop and go on with each segment that is deleted.
	timerWarningPause = time.Minute
	// A list looks past so many retries that a reset has skipped, or past so many bytes of them.
	maxPassedTimers = 20_000
	maxPassedBytes  = 64 << 20
)

// timers owns the index of delayed messages. It learns from reput which have been
// stored and which are over, and hands the writer those that are due. The writer
// refuses a second delivery, so asking again is always safe.
type timers struct {
	*workerContext
	index *timerindex.Index
	// horizon is the log offset before which the index has every timer.
	horizon, pending int64
	skips            ledger.RetrySkips
	delivering       bool
	alarm            *actorkit.Timer
	alarmMS          int64
	failing          bool
	warnedAt         time.Time
	// replies are those to CarryFrom.
	replies actorkit.PendingReplies
	// carrying: a timerCarry is under way.
	carrying bool
}

func startTimers(c *workerContext, state *messages.Checkpoint) worker {
	t := &timers{workerContext: c, index: c.opened.Store.Timers, horizon: state.LogOffset}
	t.deliver()
	return t
}

func (t *timers) receive(message any) {
	switch msg := message.(type) {
	case *local.LeadershipChanged:
		t.wakeAt(0)
	case *local.TimersApplied:
		t.onApplied(msg)
	case *local.GetTimerIndex:
		t.ctx.Respond(t.index.Checkpoint())
	case *messages.GetTimers:
		t.ctx.Respond(t.list(msg))
	case *local.CarryFrom:
		t.onCarryFrom(msg)
	}
}

func (t *timers) halt() {
	t.alarm.Stop()
	t.replies.Abandon(t.ctx)
}

func (t *timers) onApplied(msg *local.TimersApplied) {
	t.index.Follow(msg.Marks)
	t.horizon, t.pending, t.skips = msg.LogOffset, msg.Pending, msg.RetrySkips
	for _, timer := range msg.Added {
		t.index.Add(ledger.Timer{DueMS: timer.DueMs, Handle: timer.Handle, LogOffset: timer.LogOffset})
		t.wakeAt(timer.DueMs)
	}
}

// wakeAt sees that deliver runs by a time.
func (t *timers) wakeAt(dueMS int64) {
	if t.delivering || t.alarm.Pending() && t.alarmMS <= dueMS {
		return
	}
	t.alarm.Stop()
	wait := min(time.UnixMilli(dueMS).Sub(t.View.Now()), longestTimerWait)
	t.alarm, t.alarmMS = t.ctx.After(wait, t.deliver), dueMS
}

// deliver hands the writer the timers that are due, one batch at a time. Its answer follows reput's news of the batch.
func (t *timers) deliver() {
	t.delivering = false
	if !t.View.Leadership().Leader {
		t.wakeAt(t.View.Now().Add(longestTimerWait).UnixMilli()) // the leader's deliveries come with the log; look again in a second
		return
	}
	due, err := t.readDue()
	switch {
	case err != nil:
		t.delivering = true // through the pause that follows
		t.delivered(messages.AsError(err))
	case len(due) > 0:
		t.delivering = true
		t.ask(t.Writer, &local.DeliverTimers{Horizon: t.horizon, Timers: due}, t.delivered)
	}
}

// readDue returns the next batch that is due. If none is, it sets the alarm for the first timer.
func (t *timers) readDue() ([]*local.PendingMessage, error) {
	nowMS := t.View.Now().UnixMilli()
	next, err := t.index.Next(timerBatch, nowMS)
	if err != nil {
		return nil, err
	}
	if last := len(next) - 1; last >= 0 && next[last].DueMS > nowMS {
		if last == 0 {
			t.wakeAt(next[0].DueMS)
		}
		next = next[:last]
	}
	return t.opened.Store.ReadTimers(next, entryBytes)
}

// delivered goes on with the next batch, after a pause if this one was refused.
func (t *timers) delivered(answer proto.Message) {
	refusal := actorkit.Refusal(answer)
	if refusal == nil {
		t.failing = false
		t.deliver()
		return
	}
	if !t.failing && t.View.Leadership().Leader && t.ctx.Since(t.warnedAt) > timerWarningPause {
		t.warnedAt = t.ctx.Now()
		t.Log.Warn("delayed messages are due and cannot be delivered yet", "error", refusal)
	}
	t.failing, t.alarm = true, t.ctx.After(timerRetryPause, t.deliver)
}

func (t *timers) list(msg *messages.GetTimers) proto.Message {
	wanted := int(min(max(msg.MaxTimers, 0), timerBatch))
	candidates := max(wanted, 1)
	if len(t.skips) > 0 && wanted > 0 {
		candidates += maxPassedTimers
	}
	next, err := t.index.Next(candidates, math.MaxInt64)
	if err != nil {
		return messages.AsError(err)
	}
	list := new(messages.Timers)
	if len(next) > 0 {
		list.Pending, list.OverdueMs = t.pending, max(0, t.View.Now().UnixMilli()-next[0].DueMS)
	}
	if len(t.skips) == 0 { // the index then has no timer that does not count
		list.Pending = max(list.Pending, int64(len(next)))
	}
	passedBytes := 0
	for _, timer := range next {
		if len(list.Next) >= min(wanted, int(list.Pending)) || passedBytes > maxPassedBytes {
			break
		}
		pending, err := t.opened.Store.Pending(timer.Handle, timer.LogOffset)
		if err != nil {
			return messages.AsError(err)
		}
		if t.skips.Cover(pending.Generation, timer.Handle) {
			passedBytes += len(pending.Record)
			continue
		}
		waiting := &messages.Timers_Waiting{DueMs: timer.DueMS}
		if record := messages.Record(pending.Record); len(record) > 0 {
			text := func(name string) string { return strings.ToValidUTF8(string(record.Properties().Get(name)), "?") }
			waiting.Topic, waiting.UniqueId, waiting.Keys = string(record.Topic()), text(messages.PropertyUniqueID), text(messages.PropertyKeys)
			if timed := text(messages.PropertyDueMS) != ""; timed { // and not delayed by a level
				cancelled, _ := record.Cancels()
				waiting.Cancels = strings.ToValidUTF8(string(cancelled), "?")
				waiting.Recallable = waiting.Cancels == "" && waiting.UniqueId != "" && !messages.IsRetryTopic(waiting.Topic)
			}
		}
		list.Next = append(list.Next, waiting)
	}
	return list
}
