package migrate

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"math/big"
	"slices"
	"strconv"

	"github.com/troupemq/troupe/messages"
)

// A message in one of RocketMQ's own topics names its destination in these.
const (
	propertyRealTopic = "REAL_TOPIC"
	propertyRealQueue = "REAL_QID"
)

// pendingMessage is a delayed message or a half message, which waits outside its queue, as Troupe stores it.
type pendingMessage struct {
	fields messages.Fields
	// dueMS is 0 for a transaction's half message.
	dueMS     int64
	abandoned bool
}

// compressToFit compresses a body that is too large as it is, and reports whether the message can be carried.
func (m *pendingMessage) compressToFit() bool {
	record := messages.Record(messages.AppendRecord(nil, &m.fields)).Within(maxCarriedBytes)
	if record != nil {
		m.fields.SysFlag, m.fields.Body = record.SysFlag(), record.Body()
	}
	return record != nil
}

// finder finds one kind of pending message. RocketMQ's own records of what is pending may lag
// behind its log, so the log is searched too for what was delivered or decided.
type finder interface {
	// observe must have had every record in the log before each is called.
	observe(found logRecord)
	each(ctx context.Context, visit func(pendingMessage) error) error
}

func (s *source) openFinders(ctx context.Context) ([]finder, error) {
	delays, err := s.openDelays(ctx)
	if err != nil {
		return nil, err
	}
	halves, err := s.openHalves(ctx)
	return []finder{delays, &timers{s, map[timerKey]waitingTimer{}, map[cancellation]bool{}}, halves}, err
}

func (j *job) eachPending(ctx context.Context, visit func(pendingMessage) error) error {
	for _, finder := range j.finders {
		if err := finder.each(ctx, visit); err != nil {
			return err
		}
	}
	return nil
}

// reread reads a record that was sound earlier in the import.
func reread(ctx context.Context, log *seriesReader, logOffset int64) (logRecord, error) {
	found, err := recordAt(log, logOffset)
	if found.record == nil {
		return found, cmp.Or(err, ctx.Err(), errChanged)
	}
	return found, ctx.Err()
}

// intProperty reads a property as an integer, or gives 0.
func intProperty(record messages.Record, property string) int64 {
	value, _ := strconv.ParseInt(string(record.Properties().Get(property)), 10, 64)
	return value
}

// finalFields gives a record's fields as they are in the queue that it is meant for.
func finalFields(record messages.Record) messages.Fields {
	fields := record.Fields()
	if isStagingTopic(fields.Topic) {
		fields.Topic, fields.QueueID = string(fields.Properties.Get(propertyRealTopic)), int32(intProperty(record, propertyRealQueue))
		fields.Properties = fields.Properties.Without(propertyRealTopic, propertyRealQueue)
	}
	return fields
}

// identity is the same for all the copies that RocketMQ makes of a message on its way to its queue.
type identity [16]byte

func identityOf(record messages.Record) identity {
	f, hash := finalFields(record), sha256.New()
	fmt.Fprintf(hash, "%q %d %d %s %q %q %q ", f.Topic, f.QueueID, f.BornTimeMS, f.BornHost,
		f.Properties.Get(messages.PropertyUniqueID), f.Properties.Get(messages.PropertyKeys), f.Properties.Get(messages.PropertyTags))
	hash.Write(f.Body)
	return identity(hash.Sum(nil))
}

// checkerGroup's offset on the half topic is how far RocketMQ's checks have come.
const checkerGroup = "CID_RMQ_SYS_TRANS"

// halves finds the undecided transactions. Each check appends the half message again, and a
// decision names one copy by its queue offset, so a decision on any copy counts for them all.
type halves struct {
	source *source
	// decided has a bit for each offset of the half queue, from its start on.
	decided big.Int
	// undecided has the log offset of each transaction's last copy.
	undecided map[identity]int64
}

func (s *source) openHalves(ctx context.Context) (*halves, error) {
	h := &halves{source: s, undecided: map[identity]int64{}}
	err := s.walk(ctx, queueName{opTopic, 0}, 0, func(found logRecord, _ queueEntry) error {
		for text := range bytes.SplitSeq(found.record.Body(), []byte(",")) { // RocketMQ 5 lists several
			if offset, err := strconv.ParseInt(string(text), 10, 64); err == nil && h.bit(offset) >= 0 {
				h.decided.SetBit(&h.decided, h.bit(offset), 1)
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	add := func(found logRecord, _ queueEntry) error {
		if !h.isDecided(found) {
			id := identityOf(found.record)
			h.undecided[id] = max(h.undecided[id], found.logOffset)
		}
		return nil
	}
	if err := s.walk(ctx, queueName{halfTopic, 0}, s.config.offsets.Table[halfTopic+"@"+checkerGroup][0], add); err != nil {
		return nil, err
	}
	return h, s.walk(ctx, queueName{abandonedTopic, 0}, 0, add)
}

// bit gives the place in decided of an offset of the half queue, or -1 if the queue does not have it.
func (h *halves) bit(offset int64) int {
	if q := h.source.queues[queueName{halfTopic, 0}]; q != nil && offset >= q.start && offset < q.end {
		return int(offset - q.start)
	}
	return -1
}

func (h *halves) isDecided(found logRecord) bool {
	return found.queue.topic == halfTopic && h.bit(found.queueOffset) >= 0 && h.decided.Bit(h.bit(found.queueOffset)) == 1
}

// observe also takes a committed message as a decision, since RocketMQ 5 records those seconds later.
func (h *halves) observe(found logRecord) {
	if len(h.undecided) > 0 && (h.isDecided(found) || found.record.SysFlag()&messages.FlagTransaction == messages.FlagCommitted) {
		delete(h.undecided, identityOf(found.record))
	}
}

func (h *halves) each(ctx context.Context, visit func(pendingMessage) error) error {
	log := &seriesReader{fileSeries: h.source.log}
	for _, logOffset := range slices.Sorted(maps.Values(h.undecided)) {
		found, err := reread(ctx, log, logOffset)
		if err != nil {
			return err
		}
		fields := finalFields(found.record)
		fields.SysFlag = fields.SysFlag&^messages.FlagTransaction | messages.FlagPrepared
		fields.Properties = fields.Properties.Without(messages.PropertyChecks, "TRAN_PREPARED_QUEUE_OFFSET")
		if err := visit(pendingMessage{fields: fields, abandoned: found.queue.topic == abandonedTopic}); err != nil {
			return err
		}
	}
	return nil
}
