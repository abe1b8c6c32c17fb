package gateway

import (
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"
)

// sweepGap is the least time between two walks of a pending table.
const sweepGap = 100 * time.Millisecond

type callKind byte

const (
	plainCall callKind = iota
	sendCall
	heldCall // a pull that may wait for messages
	callKinds
)

// call is a message that has gone to the target and awaits its answer.
type call struct {
	origin   // unless it is a sendCall, whose frames are in sends
	kind     callKind
	asked    proto.Message
	amend    func(proto.Message) proto.Message // access control's word on the answer
	sends    *sendGroup
	bytes    int64
	deadline time.Time
	// congested says that the answer found the peer far behind with its reading.
	congested bool

	// A push, which has gone to the client instead, has only these and its deadline.
	asker *actor.PID
	read  func(*request) proto.Message
}

// pending is a connection's calls, by request id.
type pending struct {
	calls  map[uint32]*call
	lastID uint32
	load   [callKinds]struct{ calls, bytes int64 }
	// due is when to look for overdue calls. It is zero while there are no calls.
	due time.Time
}

// nextID is not 0 and not in use.
func (p *pending) nextID() uint32 {
	for p.lastID++; p.lastID == 0 || p.calls[p.lastID] != nil; {
		p.lastID++
	}
	return p.lastID
}

// add returns the call's id.
func (p *pending) add(k *call) uint32 {
	if p.calls == nil {
		p.calls = map[uint32]*call{}
	}
	p.calls[p.nextID()] = k
	p.load[k.kind].calls++
	p.load[k.kind].bytes += k.bytes
	p.expect(k.deadline)
	return p.lastID
}

func (p *pending) expect(deadline time.Time) {
	if p.due.IsZero() || deadline.Before(p.due) {
		p.due = deadline
	}
}

func (p *pending) remove(id uint32) *call {
	k := p.calls[id]
	if k == nil {
		return nil
	}
	delete(p.calls, id)
	p.load[k.kind].calls--
	p.load[k.kind].bytes -= k.bytes
	if len(p.calls) == 0 {
		p.due = time.Time{}
	}
	return k
}

// awaited counts the calls that a closing connection waits for.
func (p *pending) awaited() int64 { return p.load[plainCall].calls + p.load[sendCall].calls }

// hasten brings the deadlines of all but held pulls forward.
func (p *pending) hasten(deadline time.Time) {
	for _, k := range p.calls {
		if k.kind != heldCall && k.deadline.After(deadline) {
			k.deadline = deadline
		}
		p.expect(k.deadline)
	}
}

// expire removes the calls whose deadline has passed and gives each to settle.
func (p *pending) expire(now time.Time, settle func(*call)) {
	if p.due.IsZero() || now.Before(p.due) {
		return
	}
	p.due = time.Time{}
	soonest := now.Add(sweepGap)
	for id, k := range p.calls {
		switch {
		case k.deadline.After(soonest):
			p.expect(k.deadline)
		case k.deadline.After(now):
			p.expect(soonest)
		default:
			settle(p.remove(id))
		}
	}
}
