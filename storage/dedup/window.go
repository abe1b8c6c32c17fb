// Package dedup remembers where recent messages are stored, so that a send that is repeated gets
// its first receipt and is not stored again. It has no files: [Window.Read] rebuilds it from the commit log.
//
//	window.Advance(now)
//	key := window.AppendKeys(nil, record, 1)[0].InTopic(generation)
//	if receipt, _, found := window.Find(key); !found {
//		window.Add(key, store(record))
//	}
package dedup

import (
	"cmp"
	"hash/maphash"
	"sort"
	"time"

	"github.com/troupemq/troupe/messages"
)

// MaxMessages is how many messages a Window has room for. It rounds that up, and then takes 56 MiB.
const MaxMessages = 1_000_000

const (
	// Messages are forgotten a page at a time. The ring has one page more than MaxMessages needs.
	pageMessages = 1024
	ringPages    = 1024
	// The buckets grow in few steps, so that the last step has only an eighth of the messages to move.
	firstBuckets = 1 << 8
	bucketGrowth = 8
	maxBuckets   = pageMessages * ringPages
)

// Kind says how a message was stored.
type Kind uint8

const (
	Queued Kind = iota
	Timer
	Half
	// Committed is a Half whose transaction has committed since.
	Committed
)

// Receipt says where a message was stored.
type Receipt struct {
	Kind      Kind
	QueueID   int32
	LogOffset int64
	// Number is the queue offset of a Queued message, the due time of a Timer, and otherwise the transaction's stamp.
	Number int64
}

// slot is a remembered message, in 48 bytes.
type slot struct {
	key               Key
	logOffset, number int64
	storedMS          int64
	// queueAndKind has the Kind in its lowest byte.
	queueAndKind uint32
	// earlier is the low bits of the serial number of the slot before it in its bucket, or of its own if there is none.
	earlier uint32
}

type page struct {
	slots [pageMessages]slot
	// filledMS is when the last slot was added.
	filledMS int64
}

// bucket begins the chain of the slots with one hash, newest first. A chain ends at
// the first slot that is forgotten, so forgetting changes no bucket.
type bucket struct {
	newest uint32
	// filter has the filterBits of every slot in the chain. It spares most new messages the walk.
	filter uint32
}

// Window has the messages of the last messages.MaxDedupWindow, up to MaxMessages of them, in the log's order.
// It has no pointer and makes no allocation for a message. It has one owner.
type Window struct {
	ring [ringPages]*page
	// Each message gets a serial number. Those from first up to next are remembered.
	first, next uint64
	buckets     []bucket

	seeds [3]maphash.Seed
	// fetched keeps the compiler from dropping the reads of fetch.
	fetched uint32
	// Times are in milliseconds since origin, on a clock that never jumps.
	origin time.Time
	nowMS  int64
	// crowdedOutMS is the store time of the last message that was forgotten for lack of room, if crowded.
	crowdedOutMS int64
	crowded      bool
	// readTo is the log offset up to which Read has gone.
	readTo int64
}

// New returns an empty window. now, here and in Advance, is from a monotonic clock.
func New(now time.Time) *Window {
	return &Window{origin: now, buckets: make([]bucket, firstBuckets), seeds: [3]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed(), maphash.MakeSeed()}}
}

// Advance sets the time of the calls that follow, and forgets the full pages that are too old.
func (w *Window) Advance(now time.Time) {
	w.nowMS = now.Sub(w.origin).Milliseconds()
	for w.next-w.first >= pageMessages && w.nowMS-w.pageOf(w.first).filledMS > messages.MaxDedupWindow.Milliseconds() {
		w.ring[w.first/pageMessages%ringPages] = nil
		w.first += pageMessages
	}
}

// Reach is how far back the window goes: messages.MaxDedupWindow, or less if it has lacked room.
func (w *Window) Reach() time.Duration {
	if !w.crowded {
		return messages.MaxDedupWindow
	}
	return min(messages.MaxDedupWindow, w.since(w.crowdedOutMS))
}

func (w *Window) since(ms int64) time.Duration { return time.Duration(w.nowMS-ms) * time.Millisecond }

// Find returns the newest receipt with a key, and its age.
func (w *Window) Find(key Key) (_ Receipt, age time.Duration, found bool) {
	b := w.bucketOf(key)
	if bits := filterBits(key); b.filter&bits != bits {
		return Receipt{}, 0, false
	}
	serial, remembered := w.serialBefore(w.next, b.newest)
	for remembered {
		s := w.slotOf(serial)
		if s.key == key {
			return Receipt{Kind(s.queueAndKind), int32(s.queueAndKind >> 8), s.logOffset, s.number}, w.since(s.storedMS), true
		}
		serial, remembered = w.serialBefore(serial, s.earlier)
	}
	return Receipt{}, 0, false
}

// Add remembers a message that has just been stored.
func (w *Window) Add(key Key, receipt Receipt) { w.add(key, receipt, w.nowMS) }

func (w *Window) add(key Key, receipt Receipt, storedMS int64) {
	if w.next%pageMessages == 0 {
		w.beginPage()
	}
	w.pageOf(w.next).filledMS = w.nowMS
	*w.slotOf(w.next) = slot{key: key, logOffset: receipt.LogOffset, number: receipt.Number, storedMS: storedMS,
		queueAndKind: uint32(receipt.QueueID)<<8 | uint32(receipt.Kind)}
	w.link(w.next)
	w.next++
}

// beginPage makes room for the next page's messages. In a full ring they take the place of the oldest.
func (w *Window) beginPage() {
	count := w.next - w.first
	if count == pageMessages*ringPages {
		w.first += pageMessages
		w.crowded, w.crowdedOutMS = true, w.slotOf(w.first-1).storedMS
		return
	}
	w.ring[w.next/pageMessages%ringPages] = new(page)
	if count >= uint64(len(w.buckets)) && len(w.buckets) < maxBuckets {
		w.buckets = make([]bucket, len(w.buckets)*bucketGrowth)
		for serial := w.first; serial < w.next; serial++ {
			w.link(serial)
		}
	}
}

// link puts a slot at the head of its bucket's chain.
func (w *Window) link(serial uint64) {
	s := w.slotOf(serial)
	b := w.bucketOf(s.key)
	s.earlier = b.newest
	if _, remembered := w.serialBefore(serial, b.newest); !remembered || b.filter == 0 {
		s.earlier, b.filter = uint32(serial), 0
	}
	b.newest = uint32(serial)
	b.filter |= filterBits(s.key)
}

// NoteCommit makes the Half with a handle Committed, if it is remembered.
func (w *Window) NoteCommit(handle int64) {
	i, found := sort.Find(int(w.next-w.first), func(i int) int { return cmp.Compare(handle, w.slotOf(w.first+uint64(i)).logOffset) })
	if found {
		s := w.slotOf(w.first + uint64(i))
		s.queueAndKind = s.queueAndKind&^0xFF | uint32(Committed)
	}
}

// serialBefore finds the remembered message before limit whose serial number has these low bits.
func (w *Window) serialBefore(limit uint64, low uint32) (serial uint64, remembered bool) {
	back := uint64(uint32(limit) - low)
	return limit - back, back > 0 && back <= limit-w.first
}

func (w *Window) pageOf(serial uint64) *page { return w.ring[serial/pageMessages%ringPages] }
func (w *Window) slotOf(serial uint64) *slot { return &w.pageOf(serial).slots[serial%pageMessages] }
func (w *Window) bucketOf(key Key) *bucket   { return &w.buckets[key[0]&uint64(len(w.buckets)-1)] }

// filterBits picks two of 32 bits.
func filterBits(key Key) uint32 { return 1<<(key[1]&31) | 1<<(key[1]>>5&31) }
