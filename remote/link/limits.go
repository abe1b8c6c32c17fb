package link

import (
	"time"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/remote/internal/edge"
)

const (
	maxPayloadBytes = messages.MaxSendBytes + 1<<20
	maxIDBytes      = 1024
	// maxHeaderBytes has room for all of an envelope but its payload.
	maxHeaderBytes = 8 * maxIDBytes

	// A parcel takes envelopes until it has parcelBytes, and one of maxParcelBytes is accepted.
	// A payload over partBytes is cut up, which keeps the last envelope from taking a parcel past that.
	parcelBytes    = 256 << 10
	partBytes      = 512 << 10
	maxParcelBytes = 1 << 20
	// A payload above smallBytes is bulk, whatever its type.
	smallBytes = 64 << 10
	// entryBytes is charged for a message's bookkeeping, so that a bound in bytes
	// also bounds empty messages.
	entryBytes = 256

	// A peer is dead after this many beats in a row with no byte from it.
	silentBeats = 4
	// Pending requests are checked for expiry at every sweepBeats-th beat.
	sweepBeats = 4
)

// limits are the bounds that tests shrink.
type limits struct {
	dial, redialPause, handshake time.Duration
	beat, expiry                 time.Duration
	flush, roomWait              time.Duration

	// A stream's queue takes bulk requests and small ones up to these sizes. They lie between
	// its limits for pulled records and for all answers, so each leaves room for the next.
	bulkQueueBytes, smallQueueBytes int64
	edge.BacklogLimits

	edge.CreditLimits
	// Unanswered requests on a stream, in each direction.
	pending int
	// relayedClients is how many clients of the peer one stream knows.
	relayedClients int
}

func defaultLimits() limits {
	return limits{
		dial:            2 * time.Second,
		redialPause:     50 * time.Millisecond,
		handshake:       5 * time.Second,
		beat:            time.Second,
		expiry:          2 * time.Minute,
		roomWait:        edge.RoomWait,
		flush:           time.Second,
		bulkQueueBytes:  64 << 20,
		smallQueueBytes: 72 << 20,
		BacklogLimits:   edge.BacklogLimits{PullReplyBytes: 32 << 20, CloseReplyBytes: 96 << 20},
		CreditLimits:    edge.CreditLimits{SendBytes: 32 << 20, ServerSendBytes: 64 << 20, SendWait: 2 * time.Second},
		pending:         100_000,
		relayedClients:  200_000,
	}
}
