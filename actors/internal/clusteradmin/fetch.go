package clusteradmin

import (
	"context"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/budget"
	"github.com/troupemq/troupe/messages/unpack"
)

// This file keeps the messages that jobs read within the node's memory budget. A broker's answer has
// room reserved before it is asked for, and is cut down at once to what will be shown. So
// what a job keeps does not grow with the bodies.

const (
	// A listing unpacks this much of each body to learn its size, and of all together maxCountedBytes more.
	freeCountedBytes = 64 << 10
	maxCountedBytes  = 64 << 20
	// storedMessageBytes is what a kept message costs beside its bytes.
	storedMessageBytes = 128
	// keepPatience is short, since jobs that each keep some memory and wait for more may wait for each other.
	keepPatience = 5 * time.Second
	// A busy broker is asked again after busyPause, for up to busyPatience.
	busyPause, busyPatience = 20 * time.Millisecond, 2 * time.Second
	// noBody is the bodyBytes of a read that shows none.
	noBody = 0
)

// memory is a job's part of the budget.
type memory struct {
	budget *budget.Budget
	// kept has been taken for the answer. shortage is set once that has found no room.
	kept     *budget.Account
	shortage *messages.Error
	// countedBytes is how much of maxCountedBytes is used up.
	countedBytes int64
	// stopWaiting is set while a task waits for room. The others wait behind it.
	stopWaiting context.CancelFunc
	behind      []*task
}

// storedMessage is a message as a broker served it, but for its body.
type storedMessage struct {
	broker *broker
	messages.Record
	body unpack.Start
	// match is set only by a SearchMessages.
	match *messages.Match
	// fingerprint is set only for a dead letter.
	fingerprint uint64
}

// fetched is what a broker has answered to a request for messages.
type fetched struct {
	messages []storedMessage
	// nextOffset is that of a pull. full: a look-up's answer may lack older messages.
	nextOffset int64
	full       bool
	// unsearched is as in messages.Found.
	unsearched string
}

// fetch is read for a Pull, a GetMessage, a FindMessages or a SearchMessages. It keeps bodyBytes of each body.
func (j *job) fetch(b *broker, request proto.Message, bodyBytes int) fetched {
	found, refusal := j.tryFetch(b, request, bodyBytes)
	j.noteRefusal(b, refusal)
	return found
}

// tryFetch leaves a refusal to its caller. It asks nothing of a broker that is known to be unreachable.
func (j *job) tryFetch(b *broker, request proto.Message, bodyBytes int) (found fetched, _ *messages.Error) {
	if j.unreachable[b.String()] {
		return found, nil
	}
	room := j.reserve()
	defer room.Release()
	if room == nil || j.unreachable[b.String()] {
		return found, j.shortage
	}
	answer, refusal := j.askPatiently(b, request)
	var records []byte
	var matches []*messages.Match
	switch answer := answer.(type) {
	case *messages.Pulled:
		records, found.nextOffset = answer.Records, answer.NextOffset
	case *messages.Found:
		records, matches = answer.Records, answer.Matches
		found.full, found.unsearched = answer.More, answer.Unsearched
	}
	for rest := records; len(rest) > 0; {
		record, after, err := messages.CutRecord(rest)
		if err != nil {
			break
		}
		m := j.cutDown(b, record, bodyBytes)
		if len(matches) > 0 {
			m.match, matches = matches[0], matches[1:]
		} else { // only a search says whether there are more
			found.full = found.full || len(records)+len(record) > maxFoundBytes
		}
		found.messages, rest = append(found.messages, m), after
	}
	return found, refusal
}

// askPatiently repeats a read for a moment while the broker is busy. Most likely its memory is
// full of the answers to other jobs, which are gone at once.
func (j *job) askPatiently(b *broker, request proto.Message) (proto.Message, *messages.Error) {
	began := j.ctx.Now()
	for {
		answer, refusal := ask[proto.Message](j, b, request)
		isBusy := refusal != nil && refusal.Code == messages.Error_UNAVAILABLE && !refusal.NotSent && !refusal.NotLeading
		if !isBusy || j.ctx.Since(began) >= busyPatience {
			return answer, refusal
		}
		j.sleep(busyPause)
	}
}

// cutDown copies what is needed of a record, so that the answer which it came in can go.
func (j *job) cutDown(b *broker, record messages.Record, bodyBytes int) storedMessage {
	m := storedMessage{broker: b, Record: record.WithoutBody()}
	if record.InDeadLetterTopic() {
		m.fingerprint = record.Fingerprint()
	}
	if bodyBytes == noBody {
		return m
	}
	countBytes := freeCountedBytes + maxCountedBytes - j.countedBytes
	if bodyBytes == shownBytes {
		countBytes = unpack.MaxBodyBytes
	}
	var err error
	m.body, err = unpack.StartOf(record.SysFlag(), record.Body(), bodyBytes, countBytes)
	if record.SysFlag()&messages.FlagCompressed != 0 {
		j.countedBytes = min(j.countedBytes+max(m.body.Size-freeCountedBytes, 0), maxCountedBytes)
	}
	if err != nil { // shown as it is stored
		m.body, _ = unpack.StartOf(0, record.Body(), bodyBytes, 0)
	}
	return m
}

// reserve waits for room for one answer. It returns nil if the job is short of memory.
func (j *job) reserve() *budget.Lease {
	share := j.budget.Waiting // not one that the answer needs on its way here
	return j.awaitRoom(share, min(maxFoundBytes, share.MostBytes()), j.deadline)
}

// awaitRoom takes bytes from a share, and waits for them until a time. If they do not come, the job is short of memory.
func (j *job) awaitRoom(share *budget.Share, bytes int64, until time.Time) *budget.Lease {
	for j.stopWaiting != nil {
		j.behind = append(j.behind, j.current)
		j.suspend()
	}
	defer j.wakeNextBehind()
	switch {
	case j.shortage != nil:
		return nil
	case share.TryTake(bytes):
		return share.Lease(bytes)
	}
	waiting, stop := context.WithCancel(context.Background())
	j.stopWaiting = stop
	timeout, waiter := j.ctx.After(until.Sub(j.ctx.Now()), stop), j.current
	var room *budget.Lease
	j.ctx.Go(func() error {
		err := share.Take(waiting, bytes)
		if err == nil {
			room = share.Lease(bytes)
		}
		return err
	}, func(error) {
		j.ready = append(j.ready, waiter)
		j.runTasks()
	})
	j.suspend()
	timeout.Stop()
	stop()
	j.stopWaiting = nil
	if room == nil {
		j.shortage = messages.Errorf(messages.Error_UNAVAILABLE, "%v", share.Full())
	}
	return room
}

func (j *job) wakeNextBehind() {
	if len(j.behind) > 0 {
		j.ready, j.behind = append(j.ready, j.behind[0]), j.behind[1:]
	}
}

func (m storedMessage) keptBytes() int64 {
	return int64(storedMessageBytes + len(m.Record) + len(m.body.Bytes))
}

// keep counts bytes that the job holds for its answer, and reports whether there is room. If not, the job is refused.
// It waits a moment first, since the answers that a broker of this node gives to other jobs pass through the same share.
func (j *job) keep(bytes int64) bool {
	if j.shortage != nil {
		return false
	}
	if j.kept.TryTake(bytes) {
		return true
	}
	share := j.budget.Replies
	room := j.awaitRoom(share, bytes, j.ctx.Now().Add(keepPatience))
	if room == nil {
		j.shortage = messages.Errorf(messages.Error_UNAVAILABLE, "%v, or ask for fewer messages", share.Full())
		return false
	}
	j.kept.Set(j.kept.Bytes() + bytes)
	room.Release()
	return true
}

// keepFirst cuts a list of kept messages to a length.
func (m *memory) keepFirst(kept []storedMessage, count int) []storedMessage {
	count = min(count, len(kept))
	for _, dropped := range kept[count:] {
		m.kept.Set(m.kept.Bytes() - dropped.keptBytes())
	}
	clear(kept[count:])
	return kept[:count]
}

// release gives back all that the job has kept, and ends its wait for more.
func (m *memory) release() {
	m.kept.Set(0)
	if m.stopWaiting != nil {
		m.stopWaiting()
	}
}
