package link

import "github.com/troupemq/troupe/messages"

// outbox holds what a stream has yet to send, in two lanes. Small messages pass
// bulk data, even in the middle of a payload, unless that could change the order
// of one sender's messages to one target.
type outbox struct {
	small, bulk []envelope
	bytes       int
	// How many messages in the bulk lane take each route, and go to each target.
	byRoute  map[route]int
	byTarget map[string]int
}

// route has no sender for a one-way message or an answer, which may be anyone's.
type route struct{ target, sender string }

func newOutbox() outbox {
	return outbox{byRoute: map[route]int{}, byTarget: map[string]int{}}
}

func (o *outbox) push(e envelope, bulk bool) {
	o.bytes += e.size()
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
	if o.byRoute[r] += change; o.byRoute[r] == 0 {
		delete(o.byRoute, r)
	}
	if o.byTarget[h.target] += change; o.byTarget[h.target] == 0 {
		delete(o.byTarget, h.target)
	}
}

// take appends the next parcel's envelopes to parcel. Only a payload that is
// larger than a parcel is cut into parts.
func (o *outbox) take(parcel []envelope) []envelope {
	room := parcelBytes
	for room > 0 && len(o.small) > 0 {
		e := o.pop(&o.small)
		parcel, room = append(parcel, e), room-e.size()
	}
	for room > 0 && len(o.bulk) > 0 {
		if first := &o.bulk[0]; first.payload.Len() > parcelBytes {
			whole := first.payload
			first.payload, first.part = whole.Slice(parcelBytes, whole.Len()), messages.Envelope_LAST
			parcel = append(parcel, envelope{header{part: messages.Envelope_MORE}, whole.Slice(0, parcelBytes)})
			whole.Free()
			o.bytes -= parcelBytes
			break
		}
		e := o.pop(&o.bulk)
		o.count(e.header, -1)
		parcel, room = append(parcel, e), room-e.size()
	}
	return parcel
}

func (o *outbox) pop(lane *[]envelope) envelope {
	e := (*lane)[0]
	(*lane)[0] = envelope{}
	if *lane = (*lane)[1:]; len(*lane) == 0 && cap(*lane) > 64 {
		*lane = nil
	}
	o.bytes -= e.size()
	return e
}

// isBulk counts records as bulk however few they are, so that sends keep their
// order even when each has a future of its own as its sender.
func isBulk(message any, e envelope) bool {
	_, send := message.(*messages.Send)
	return send || hasPulledRecords(message) || e.payload.Len() > smallBytes
}

func hasPulledRecords(message any) bool {
	pulled, _ := message.(*messages.Pulled)
	return len(pulled.GetRecords()) > 0
}
