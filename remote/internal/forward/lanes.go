package forward

import (
	"cmp"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
)

// lane has the calls that wait, in the order in which they were asked.
type lane struct {
	waiting []*call
	// None goes before pauseEnds, since one has just been refused.
	pauseEnds time.Time
}

func (l *lane) place(c *call) int {
	at, _ := slices.BinarySearchFunc(l.waiting, c.number, func(other *call, number uint64) int { return cmp.Compare(other.number, number) })
	return at
}

func (l *lane) add(c *call) { l.waiting = slices.Insert(l.waiting, l.place(c), c) }

func (l *lane) remove(c *call) {
	if len(l.waiting) > 1 && l.waiting[0] == c { // the usual case moves nothing
		l.waiting[0], l.waiting = nil, l.waiting[1:]
		return
	}
	at := l.place(c)
	l.waiting = slices.Delete(l.waiting, at, at+1)
}

// first returns nil if no call waits.
func (l *lane) first() *call {
	if len(l.waiting) == 0 {
		return nil
	}
	return l.waiting[0]
}

// sendLane keeps a connection's sends in order through a change of leader.
//
// Sends go to one broker at a time. A broker that is new, or has refused one, gets a single send
// until it has taken that: it may begin to lead at any moment, and would then store a later send
// ahead of a refused one. Should that happen all the same, the refusal stands.
type sendLane struct {
	lane
	// under is how many sends the broker at to has yet to answer. doubted: it is to get one at a time.
	to      string
	under   int
	doubted bool
	// lastTaken is the number of the latest send that may have been stored.
	lastTaken uint64
}

// mayGo reports whether the next send may go to a broker now.
func (l *sendLane) mayGo(to string) bool { return l.under == 0 || l.to == to && !l.doubted }

// start counts a send in.
func (l *sendLane) start(c *call) {
	if c.attempt.to != l.to {
		l.to, l.doubted = c.attempt.to, true
	}
	c.attempt.probes = l.doubted && l.under == 0
	l.under++
}

// conclude counts a send out. It reports whether that is to be repeated,
// and takes out the earlier ones that wait and now cannot be.
func (l *sendLane) conclude(c *call, answer proto.Message, mayRepeat bool) (repeats bool, overtaken []*call) {
	l.under--
	refusal, refused := answer.(*messages.Error)
	if mayRepeat || refusal.GetNotLeading() {
		l.doubted = true
		return mayRepeat && c.number > l.lastTaken, nil
	}
	if c.attempt.probes && c.attempt.to == l.to {
		l.doubted = false
	}
	if refused && refusal.Code != messages.Error_UNCERTAIN {
		return false, nil
	}
	l.lastTaken = max(l.lastTaken, c.number)
	if earlier := l.place(c); earlier > 0 {
		overtaken, l.waiting = l.waiting[:earlier:earlier], l.waiting[earlier:]
	}
	return false, overtaken
}
