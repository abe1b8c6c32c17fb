package link

import (
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/remote/internal/edge"
)

// outbox holds what a stream has yet to send, in two queues. Small messages pass
// bulk data, even in the middle of a payload, unless that could change the order
// of one sender's messages to one target.
type outbox struct {
	small, bulk []envelope
	backlog     edge.Backlog
	// How many messages in the bulk queue take each route, and go to each target.
	byRoute  map[route]int
	byTarget map[string]int
}

// route is the way that a message takes. It has no sender for a one-way message or an answer, which may be anyone's.
type route struct{ target, sender string }

func newOutbox(l limits) outbox {
	return outbox{
		backlog:  edge.Backlog{Limits: l.BacklogLimits},
		byRoute:  map[route]int{},
		byTarget: map[string]int{},
	}
}

func (o *outbox) push(e envelope, bulk bool) {
	o.backlog.Add(e.size())
	if !bulk && !o.mustFollowBulk(e.header) {
		o.small = append(o.small, e)
		return
	}
	o.bulk = append(o.bulk, e)
	o.count(e.header, 1)
}

func (o *outbox) mustFollowBulk(h header) bool {
	if h.sender == "" {
		return o.byTarget[h.target] > 0
	}
	return o.byRoute[route{h.target, h.sender}] > 0 || o.byRoute[route{h.target, ""}] > 0
}

func (o *outbox) count(h header, change int) {
	r := route{h.target, h.sender}
	o.byRoute[r] += change
	o.byTarget[h.target] += change
	if o.byRoute[r] == 0 {
		delete(o.byRoute, r)
	}
	if o.byTarget[h.target] == 0 {
		delete(o.byTarget, h.target)
	}
}

// take appends the next parcel's envelopes to parcel. Only a payload that is
// larger than a part is cut up.
func (o *outbox) take(parcel []envelope) []envelope {
	room := int64(parcelBytes)
	for room > 0 && len(o.small) > 0 {
		e := o.pop(&o.small)
		parcel, room = append(parcel, e), room-e.size()
	}
	for room > 0 && len(o.bulk) > 0 {
		if first := &o.bulk[0]; first.payload.len() > partBytes {
			first.part = messages.Envelope_LAST
			parcel = append(parcel, envelope{header: header{part: messages.Envelope_MORE}, payload: first.payload.cut(partBytes)})
			o.backlog.Remove(partBytes)
			break
		}
		e := o.pop(&o.bulk)
		o.count(e.header, -1)
		parcel, room = append(parcel, e), room-e.size()
	}
	return parcel
}

func (o *outbox) pop(queue *[]envelope) envelope {
	e := (*queue)[0]
	(*queue)[0] = envelope{}
	*queue = (*queue)[1:]
	if len(*queue) == 0 && cap(*queue) > 64 {
		*queue = nil
	}
	o.backlog.Remove(e.size())
	return e
}

// isBulk picks the queue for a message. Records are bulk however few they are, so that sends keep
// their order even when each has a future of its own as its sender.
func isBulk(message any, e envelope) bool {
	_, send := message.(*messages.Send)
	popped, _ := message.(*messages.Popped)
	return send || len(popped.GetRecords()) > 0 || hasPulledRecords(message, e) || e.payload.len() > smallBytes
}

// hasPulledRecords looks in the envelope too, since encoding may have moved the records there.
func hasPulledRecords(message any, e envelope) bool {
	pulled, isPulled := message.(*messages.Pulled)
	return isPulled && len(pulled.GetRecords())+len(e.payload.records.Bytes) > 0
}
