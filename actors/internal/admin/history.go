package admin

import (
	"math"
	"slices"
	"time"

	"github.com/troupemq/troupe/messages"
)

// A tick numbers the samples. Tick 0 is when sampling began.
type tick int64

const tickLength = 10 * time.Second

// span is a stretch of the past, and the distance between the samples kept for it.
type span struct{ length, step tick }

var (
	tenSeconds = span{1, 1}
	minute     = span{6, 1}
	tenMinutes = span{60, 6}
	hour       = span{360, 60}
	day        = span{8640, 360}
)

// start is the last of the span's samples that is at least its length before now.
func (s span) start(now tick) tick { return max(now-s.length, 0) / s.step * s.step }

type count struct{ messages, bytes int64 }

// history is one meter's past. It has a point only where the count changed, and only
// as long as some span may start there: one for an idle meter, about 45 for a busy one.
type history []point

// point is the count from its tick until the next point's.
type point struct {
	tick tick
	count
}

func (h history) at(t tick) count {
	for _, p := range slices.Backward(h) {
		if p.tick <= t {
			return p.count
		}
	}
	return count{}
}

func (h history) last() count { return h.at(math.MaxInt64) }

// with sets the count at the newest tick, which may be the one still to come.
func (h history) with(newest tick, c count) history {
	kept := h[:0]
	for i, p := range h {
		until := newest
		if i+1 < len(h) {
			until = h[i+1].tick
		}
		if slices.ContainsFunc([]span{minute, tenMinutes, hour, day}, func(s span) bool {
			return max(s.start(newest-1), (p.tick+s.step-1)/s.step*s.step) < until
		}) {
			kept = append(kept, p)
		}
	}
	return append(kept, point{newest, c})
}

// settleTime is how long a broker must have had its role for its rates to mean much.
// Until then its clients are still finding it, and sending what they have held back.
const settleTime = 5 * time.Second

// roleStart is when a broker took its present role, and what a meter read then.
type roleStart struct {
	uptime time.Duration
	count
}

// traffic describes a meter that reads c, this long after the start.
func (h history) traffic(c count, uptime time.Duration, role roleStart) *messages.Traffic {
	inRole := uptime - role.uptime
	since := func(start tick) *messages.Traffic_Span {
		before, length := h.at(start), uptime-time.Duration(start)*tickLength
		span := &messages.Traffic_Span{Messages: c.messages - before.messages, Bytes: c.bytes - before.bytes, LengthMs: length.Milliseconds()}
		if inRole < length {
			span.Rate = perSecond(c.messages-role.messages, inRole)
		} else {
			span.Rate = perSecond(span.Messages, length)
		}
		return span
	}
	now := tick(uptime / tickLength)
	return &messages.Traffic{TenSeconds: since(tenSeconds.start(now)), Minute: since(minute.start(now)), TenMinutes: since(tenMinutes.start(now)),
		Hour: since(hour.start(now)), Day: since(day.start(now)), SinceStart: since(0), JustBegun: inRole < settleTime}
}

func perSecond(messages int64, length time.Duration) float64 {
	return float64(messages) / max(length.Seconds(), 1)
}
