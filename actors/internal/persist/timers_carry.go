package persist

import (
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
	"github.com/troupemq/troupe/storage/ledger"
)

// timerCarry has the writer store again the pending timers that lie before a log offset, so that retention can
// delete up to there. It goes through the log in order, one batch at a time, and reads outside the actor, so
// deliveries and sends go on between the batches. The index keeps its progress, so a second try wastes no disk.
type timerCarry struct {
	*timers
	logStart int64
	answer   func(proto.Message)
	// left are the timers before leftEnd that are still to be carried.
	left    []ledger.Timer
	leftEnd int64
}

func (t *timers) onCarryFrom(msg *local.CarryFrom) {
	if t.carrying {
		t.ctx.Respond(messages.Errorf(messages.Error_UNAVAILABLE, "the timers are still being carried for an earlier round"))
		return
	}
	t.carrying = true
	c := &timerCarry{timers: t, logStart: msg.LogOffset, answer: t.replies.Defer(t.ctx)}
	c.list()
}

// list takes the next timers from the index.
func (c *timerCarry) list() {
	if c.halted {
		return
	}
	var err error
	c.left, c.leftEnd, err = c.index.Oldest(c.logStart)
	if err != nil {
		c.finish(messages.AsError(err))
		return
	}
	c.next()
}

// next carries a batch of the listed timers, or goes on to the next list.
func (c *timerCarry) next() {
	if len(c.left) > 0 {
		c.index.Carried(c.left[0].LogOffset)
		c.carry(c.left[:min(len(c.left), timerBatch)])
		return
	}
	c.index.Carried(c.leftEnd)
	if c.leftEnd < c.logStart {
		c.ctx.Later(c.list)
		return
	}
	c.finish(&messages.Done{})
}

// carry reads a batch, and hands it to the writer. That leaves out the timers which have been delivered meanwhile.
func (c *timerCarry) carry(batch []ledger.Timer) {
	request, reader := new(local.Carry), c.opened.Reader
	c.ctx.Go(func() (err error) {
		request.Pending, err = reader.ScanTimers(batch, entryBytes)
		return err
	}, func(err error) {
		switch {
		case c.halted:
		case err != nil:
			c.finish(messages.AsError(err))
		default:
			c.left = c.left[len(request.Pending):]
			c.ask(c.Writer, request, actorkit.Expect(c.finish, func(proto.Message) { c.next() }))
		}
	})
}

func (c *timerCarry) finish(outcome proto.Message) {
	c.carrying = false
	c.answer(outcome)
}
