package decide

import (
	"slices"
	"time"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/dedup"
	"github.com/troupemq/troupe/storage/ledger"
)

// This file knows a send that is repeated, and gives it its first receipt. The window runs ahead of the log as the
// ledger does, so that answer too holds only once the log is applied, and a Decider's window ends with it.

const (
	// shortReach is a reach of the window at which retries begin to be missed. The log says so once in warningGap.
	shortReach = 10 * time.Second
	warningGap = 10 * time.Minute
)

// UseWindow hands over the messages that were stored before the Decider began. No Send that NeedsWindow may come before it.
func (d *Decider) UseWindow(window *dedup.Window) { d.window = window }

// HasWindow reports whether UseWindow has been called.
func (d *Decider) HasWindow() bool { return d.window != nil }

// NeedsWindow reports whether some message of a Send is to be stored only once.
func (d *Decider) NeedsWindow(msg *messages.Send) bool {
	record, rest, err := messages.CutRecord(msg.Records)
	for err == nil {
		if record.SendMark() != 0 {
			return true
		}
		if topic := d.ledger.TopicOf(record); topic != nil && topic.Config.DedupWindow() > 0 {
			return true
		}
		record, rest, err = messages.CutRecord(rest)
	}
	return false
}

// sendKeys has the keys of the next few messages of the Send in hand. Making them together is much faster than one by one.
type sendKeys struct {
	// records and keys begin with the batch in hand. room is the memory that keys lie in.
	records    []byte
	keys, room []dedup.Key
}

// take returns the keys of the batch in hand.
func (s *sendKeys) take(window *dedup.Window, count int) []dedup.Key {
	if len(s.keys) < count {
		s.room = window.AppendKeys(s.room[:0], s.records, max(count, dedup.KeysAtOnce))
		s.keys = s.room
	}
	return s.keys[:count]
}

// pass goes on to the next batch, which records begins with, past one of so many messages.
func (s *sendKeys) pass(count int, records []byte) {
	s.keys, s.records = s.keys[min(count, len(s.keys)):], records
}

// identity is what a batch is known by. The zero value is that of one which is stored as often as it is sent.
type identity struct {
	generation uint32
	// keys has one for each message. It is good until the next batch.
	keys []dedup.Key
	// within is how long after the first send another counts as a repeat. With 0, that is as long as it is remembered.
	within time.Duration
}

// identify says what the batch in hand is known by. A message that a consumer hands
// back keeps its id each time, so one for a retry or dead-letter topic is never a repeat.
func (d *Decider) identify(topic *ledger.Topic, batch []messages.Record) identity {
	if d.window == nil || topic == nil {
		return identity{}
	}
	mark, within := batch[0].SendMark(), time.Duration(0)
	if mark == 0 {
		within = topic.Config.DedupWindow()
	}
	if mark == 0 && within == 0 || messages.IsGroupTopic(topic.Config.Name) {
		return identity{}
	}
	keys := d.ahead.take(d.window, len(batch))
	if slices.Contains(keys, dedup.Key{}) {
		return identity{}
	}
	return identity{generation: topic.Config.Generation, keys: keys, within: within}
}

// firstReceipts returns where a batch's messages were stored, or nil unless all of them were.
func (d *Decider) firstReceipts(known identity) (receipts []dedup.Receipt) {
	for _, key := range known.keys {
		receipt, age, found := d.window.Find(key.InTopic(known.generation))
		if !found || known.within > 0 && age > known.within {
			return nil
		}
		// A check-back has rolled it back while its producer still waited for the receipt.
		// That producer is yet to run its local transaction, and needs a half message to commit.
		if receipt.Kind == dedup.Half && d.ledger.Transaction(receipt.LogOffset) == nil {
			return nil
		}
		receipts = append(receipts, receipt)
	}
	return receipts
}

// readyWindow prepares the window for a Send, and reports how far back it reaches.
func (d *Decider) readyWindow(msg *messages.Send) {
	d.ahead.records, d.ahead.keys = msg.Records, nil
	if d.window == nil {
		return
	}
	now := d.broker.Monotonic()
	d.window.Advance(now)
	reach := d.window.Reach()
	d.broker.NoteWindowReach(reach)
	if reach < shortReach && (d.warnedOfReach.IsZero() || now.Sub(d.warnedOfReach) > warningGap) {
		d.warnedOfReach = now
		d.log.Warn("sends come faster than the deduplication window can hold; a retry that takes longer than it reaches is stored twice",
			"reach", reach, "messages", dedup.MaxMessages)
	}
}

// noteCommit lets a repeat of a half message tell a transaction that has committed from one that was rolled back.
func (d *Decider) noteCommit(handle int64) {
	if d.window != nil {
		d.window.NoteCommit(handle)
	}
}
