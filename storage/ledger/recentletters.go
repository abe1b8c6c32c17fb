package ledger

import (
	"slices"

	"github.com/troupemq/troupe/messages"
)

const (
	// MaxRecentDeadLetters is how many of a broker's newest dead letters are known by their fingerprints.
	MaxRecentDeadLetters = 65536
	recentLetterBytes    = 32
)

// recentLetter is where a dead letter with some fingerprint lies.
type recentLetter struct {
	fingerprint       uint64
	queue             messages.QueueID
	offset, logOffset int64
}

func parseRecentLetter(raw []byte) recentLetter {
	return recentLetter{
		fingerprint: be.Uint64(raw),
		queue:       messages.QueueID{Generation: be.Uint32(raw[8:]), Queue: int32(be.Uint32(raw[12:]))},
		offset:      int64(be.Uint64(raw[16:])),
		logOffset:   int64(be.Uint64(raw[24:])),
	}
}

// recentLetters finds the newest dead letter of a message.
type recentLetters struct {
	// encoded has them oldest first. Its bytes never change, so checkpoints share them.
	encoded []byte
	// dropped counts the bytes that have left its start.
	dropped int
	// positions has each fingerprint's last place, dropped bytes included. It is nil until it is needed.
	positions map[uint64]int
}

func (r *recentLetters) find(fingerprint uint64) (letter recentLetter, found bool) {
	r.index()
	position, found := r.positions[fingerprint]
	if !found {
		return letter, false
	}
	return parseRecentLetter(r.encoded[position-r.dropped:]), true
}

func (r *recentLetters) index() {
	if r.positions != nil {
		return
	}
	r.positions = map[uint64]int{}
	for at := 0; at < len(r.encoded); at += recentLetterBytes {
		r.positions[be.Uint64(r.encoded[at:])] = r.dropped + at
	}
}

func (r *recentLetters) add(letter recentLetter) {
	if len(r.encoded) >= MaxRecentDeadLetters*recentLetterBytes {
		r.dropOldest()
	}
	r.index()
	r.positions[letter.fingerprint] = r.dropped + len(r.encoded)
	r.encoded = be.AppendUint64(r.encoded, letter.fingerprint)
	r.encoded = be.AppendUint32(r.encoded, letter.queue.Generation)
	r.encoded = be.AppendUint32(r.encoded, uint32(letter.queue.Queue))
	r.encoded = be.AppendUint64(r.encoded, uint64(letter.offset))
	r.encoded = be.AppendUint64(r.encoded, uint64(letter.logOffset))
}

func (r *recentLetters) dropOldest() {
	if fingerprint := be.Uint64(r.encoded); r.positions[fingerprint] == r.dropped {
		delete(r.positions, fingerprint)
	}
	r.encoded, r.dropped = r.encoded[recentLetterBytes:], r.dropped+recentLetterBytes
}

func (r *recentLetters) dropBefore(logStart int64) {
	for len(r.encoded) > 0 && parseRecentLetter(r.encoded).logOffset < logStart {
		r.dropOldest()
	}
	if len(r.encoded) == 0 {
		*r = recentLetters{} // a map keeps the memory of its largest size
	}
}

// shared returns the bytes with no room to grow, so that whoever adds to them makes a copy.
func (r *recentLetters) shared() []byte { return slices.Clip(r.encoded) }
