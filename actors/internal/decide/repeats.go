package decide

import (
	"cmp"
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

// identity is what a batch is known by. The zero value is that of one which is stored as often as it is sent.
type identity struct {
	mark messages.SendMark
	// keys has one for each message. It is good until the next batch.
	keys []dedup.Key
	// within is how long after the first send another counts as a repeat. With 0, that is as long as it is remembered.
	within time.Duration
}

// identify says what a batch is known by. firstID is the unique id of its first message. A message
// that a consumer hands back keeps its id each time, so one for a retry or dead-letter topic is never a repeat.
func (d *Decider) identify(topic *ledger.Topic, batch []messages.Record, firstID []byte) identity {
	if d.window == nil || topic == nil {
		return identity{}
	}
	known := identity{mark: batch[0].SendMark()}
	if known.mark == 0 {
		known.within = topic.Config.DedupWindow()
	}
	if known.mark == 0 && known.within == 0 || IsSendBackTopic(batch[0].Topic()) {
		return identity{}
	}
	known.mark = cmp.Or(known.mark, messages.UniqueIDMark)
	d.keys = d.keys[:0]
	for i, record := range batch {
		id := firstID
		if i > 0 {
			id = record.Properties().Get(messages.PropertyUniqueID)
		}
		if id == nil {
			return identity{}
		}
		d.keys = append(d.keys, d.window.KeyOf(topic.Config.Generation, known.mark, id, record))
	}
	known.keys = d.keys
	return known
}

// firstReceipts returns where a batch's messages were stored, or nil unless all of them were.
func (d *Decider) firstReceipts(known identity) (receipts []dedup.Receipt) {
	for _, key := range known.keys {
		receipt, age, found := d.window.Find(key)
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

// advanceWindow gives the window the time, and reports how far back it reaches.
func (d *Decider) advanceWindow() {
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
