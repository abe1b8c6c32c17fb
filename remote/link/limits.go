package link

import (
	"time"

	"github.com/troupemq/troupe/messages"
)

const (
	maxPayloadBytes = messages.MaxSendBytes + 1<<20
	maxIDBytes      = 1024

	// A parcel is filled to parcelBytes, and one of maxParcelBytes is accepted.
	parcelBytes    = 256 << 10
	maxParcelBytes = 1 << 20
	// A payload above smallBytes is bulk, whatever its type.
	smallBytes = 64 << 10
	// entryBytes is charged for a message's bookkeeping, so that a bound in bytes
	// also bounds empty messages.
	entryBytes = 256

	windowBytes      = 4 << 20
	readBufferBytes  = 64 << 10
	writeBufferBytes = 512 << 10

	// A peer is dead after this many beats in a row with no byte from it.
	silentBeats = 4
	// Pending requests are checked for expiry at every sweepBeats-th beat.
	sweepBeats = 4
)

// limits are the bounds that tests shrink.
type limits struct {
	dial, redialPause, handshake time.Duration
	beat, expiry                 time.Duration
	creditWait, flush            time.Duration

	// A stream's queue takes records that were pulled, other bulk requests, small
	// requests and answers up to these sizes, so each leaves room for the next.
	pulledQueueBytes, bulkQueueBytes, smallQueueBytes, answerQueueBytes int

	streamCreditBytes, serverCreditBytes int
	// Unanswered requests on a stream, in each direction.
	pending int
}

func defaultLimits() limits {
	return limits{
		dial:              2 * time.Second,
		redialPause:       50 * time.Millisecond,
		handshake:         5 * time.Second,
		beat:              time.Second,
		expiry:            2 * time.Minute,
		creditWait:        2 * time.Second,
		flush:             time.Second,
		pulledQueueBytes:  32 << 20,
		bulkQueueBytes:    64 << 20,
		smallQueueBytes:   72 << 20,
		answerQueueBytes:  96 << 20,
		streamCreditBytes: 32 << 20,
		serverCreditBytes: 64 << 20,
		pending:           100_000,
	}
}
