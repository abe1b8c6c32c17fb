package migrate

import (
	"bytes"
	"cmp"
	"context"
	"maps"
	"math/big"
	"slices"
	"strconv"

	"github.com/troupemq/troupe/messages"
)

// checkerGroup's offset on the half topic is how far RocketMQ's checks have come.
const checkerGroup = "CID_RMQ_SYS_TRANS"

// halves finds the undecided transactions. Each check appends the half message again, and a
// decision names one copy by its queue offset, so a decision on any copy counts for them all.
type halves struct {
	source *source
	// decided has a bit for each offset of the half queue, from its start on.
	decided big.Int
	// open has the log offset of each transaction's last copy.
	open map[identity]int64
}

func (s *source) openHalves(ctx context.Context) (*halves, error) {
	h := &halves{source: s, open: map[identity]int64{}}
	halfQueue := queueName{halfTopic, 0}
	err := s.walk(ctx, queueName{opTopic, 0}, 0, func(f found, _ line) error {
		for text := range bytes.SplitSeq(f.record.Body(), []byte(",")) { // RocketMQ 5 lists several
			if offset, err := strconv.ParseInt(string(text), 10, 64); err == nil && h.bit(offset) >= 0 {
				h.decided.SetBit(&h.decided, h.bit(offset), 1)
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	add := func(f found, _ line) error {
		if !h.isDecided(f) {
			id := identityOf(f.record)
			h.open[id] = max(h.open[id], f.logOffset)
		}
		return nil
	}
	if err := s.walk(ctx, halfQueue, s.config.offsets.Table[halfTopic+"@"+checkerGroup][0], add); err != nil {
		return nil, err
	}
	return h, s.walk(ctx, queueName{abandonedTopic, 0}, 0, add)
}

// bit is -1 for an offset that the half queue does not have.
func (h *halves) bit(offset int64) int {
	if q := h.source.queues[queueName{halfTopic, 0}]; q != nil && offset >= q.start && offset < q.end {
		return int(offset - q.start)
	}
	return -1
}

func (h *halves) isDecided(f found) bool {
	return f.queue.topic == halfTopic && h.bit(f.queueOffset) >= 0 && h.decided.Bit(h.bit(f.queueOffset)) == 1
}

// saw also takes a committed message as a decision, since RocketMQ 5 records those seconds later.
func (h *halves) saw(f found) {
	if len(h.open) > 0 && (h.isDecided(f) || f.record.SysFlag()&messages.FlagTransaction == messages.FlagCommitted) {
		delete(h.open, identityOf(f.record))
	}
}

func (h *halves) each(ctx context.Context, visit func(held) error) error {
	log := &window{series: h.source.log}
	for _, logOffset := range slices.Sorted(maps.Values(h.open)) {
		f, err := recordAt(log, logOffset)
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return err
		} else if f.record == nil {
			return errChanged
		}
		fields := destined(f.record)
		fields.SysFlag = fields.SysFlag&^messages.FlagTransaction | messages.FlagPrepared
		fields.Properties = fields.Properties.Without(messages.PropertyChecks, "TRAN_PREPARED_QUEUE_OFFSET")
		if err := visit(held{fields: fields, abandoned: f.queue.topic == abandonedTopic}); err != nil {
			return err
		}
	}
	return nil
}
