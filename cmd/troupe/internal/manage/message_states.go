package manage

import (
	"fmt"
	"strings"
	"time"

	"github.com/troupemq/troupe/cmd/troupe/internal/display"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/collect"
)

// This file words a message's states. A broker is not told what a group that pulls has handled, so none claims that.

// stateName is an enum's value as the commands spell it.
func stateName(state fmt.Stringer) string {
	return strings.ToLower(strings.ReplaceAll(state.String(), "_", "-"))
}

// holdJSON says why a message is in no queue. It is empty for one that is in a queue.
type holdJSON struct {
	Hold    string    `json:"hold,omitempty"`
	DueAt   time.Time `json:"dueAt,omitzero"`
	Checks  int32     `json:"checks,omitempty"`
	Carried bool      `json:"carried,omitempty"`
	meaning string
}

func holdOf(hold *messages.Hold) holdJSON {
	if hold == nil {
		return holdJSON{}
	}
	h := holdJSON{Hold: stateName(hold.State), DueAt: display.FromUnixMS(hold.DueMs), Checks: hold.Checks, Carried: hold.Carried}
	checks := display.Plural(hold.Checks, "check")
	h.meaning = map[messages.Hold_State]string{
		messages.Hold_UNKNOWN:     "the broker cannot tell what has become of it",
		messages.Hold_DELAYED:     fmt.Sprintf("it is due at %s, %s", display.LocalTime(h.DueAt), display.FromNow(h.DueAt)),
		messages.Hold_UNDECIDED:   "its producer has neither committed it nor rolled it back, after " + checks,
		messages.Hold_ABANDONED:   "the broker has stopped asking its producer after " + checks + "; decide it with troupe tx commit or troupe tx rollback",
		messages.Hold_RECALLED:    fmt.Sprintf("it was sent for %s, and will never be delivered", display.LocalTime(h.DueAt)),
		messages.Hold_ROLLED_BACK: "it will never be delivered",
		messages.Hold_SKIPPED:     "a reset has skipped this retry",
		messages.Hold_RELEASED:    "it became due, or was committed, after the time that was searched",
	}[hold.State]
	return h
}

// stateCell is a message's state in a table.
func (m messageJSON) stateCell() string {
	_, isDead := messages.DeadLetterGroup(m.Topic)
	switch {
	case m.Hold == stateName(messages.Hold_DELAYED):
		return display.Either(messages.IsRetryTopic(m.Topic), "failing", m.Hold) + ", due " + display.LocalTime(m.DueAt)
	case m.Hold != "":
		return m.Hold
	case m.PastRetention:
		return "past retention"
	case isDead:
		return "dead letter"
	}
	return display.Either(messages.IsRetryTopic(m.Topic), "retry", "queued")
}

type readerJSON struct {
	Group       string        `json:"group"`
	State       string        `json:"state"`
	NextRetryAt time.Time     `json:"nextRetryAt,omitzero"`
	Retries     []messageJSON `json:"retries"`
	// HeldRetry is the last retry, with its failure, if that is not due yet or was skipped.
	HeldRetry   *messageJSON  `json:"heldRetry,omitempty"`
	DeadLetters []messageJSON `json:"deadLetters"`
	// Attempts and DueAt are for a message that is popped and not acknowledged. DueAt is the end of its invisible time.
	Attempts int32     `json:"attempts,omitempty"`
	DueAt    time.Time `json:"dueAt,omitzero"`
	meaning  string
}

var readerStates = map[messages.Life_Reader_State]string{
	messages.Life_Reader_WAITING:      "its offset is not beyond the message, which has yet to come or is still with a consumer",
	messages.Life_Reader_PASSED:       "its offset is beyond the message, which may have been handled, skipped by a reset, or before its start",
	messages.Life_Reader_FILTERED:     "its present filter rules the message out",
	messages.Life_Reader_RETRYING:     "it is failing: the last retry is due, and its offset is not beyond that",
	messages.Life_Reader_DEAD:         "it has given up",
	messages.Life_Reader_BROADCAST:    "its members keep their own offsets, so the broker does not know which have had the message",
	messages.Life_Reader_HELD_BACK:    "it comes as soon as no earlier message of its message group is out",
	messages.Life_Reader_ACKNOWLEDGED: "a consumer has popped and acknowledged it",
	messages.Life_Reader_BEFORE_START: "it begins after the message, and will not get it",
	messages.Life_Reader_SKIPPED:      "it failed, and a reset has skipped the retry",
	messages.Life_Reader_UNKNOWN:      "the brokers have not said enough to tell",
}

func readerOf(r *messages.Life_Reader) readerJSON {
	reader := readerJSON{Group: r.Group, State: stateName(r.State), NextRetryAt: display.FromUnixMS(r.NextRetryMs),
		Retries: collect.Map(r.Retries, messageOf), DeadLetters: collect.Map(r.DeadLetters, messageOf), Attempts: r.Claim.GetAttempts(), meaning: readerStates[r.State]}
	if r.HeldRetry != nil {
		reader.HeldRetry = new(messageOf(r.HeldRetry))
	}
	switch {
	case r.State == messages.Life_Reader_IN_FLIGHT:
		reader.DueAt = display.FromUnixMS(r.Claim.GetDueMs())
		reader.meaning = fmt.Sprintf("it is unacknowledged after attempt %d, and returns at %s", reader.Attempts, display.LocalTime(reader.DueAt))
	case r.State == messages.Life_Reader_RETURNING:
		reader.DueAt = display.FromUnixMS(r.Claim.GetDueMs())
		reader.meaning = fmt.Sprintf("it has waited since %s for attempt %d", display.LocalTime(reader.DueAt), reader.Attempts+1)
	case r.State == messages.Life_Reader_WAITING && r.Pops:
		reader.meaning = "it has not popped the message yet"
	case r.State == messages.Life_Reader_RETRYING && r.HeldRetry != nil:
		reader.meaning = fmt.Sprintf("it is failing: attempt %d is due at %s, %s", r.HeldRetry.Retries+1, display.LocalTime(reader.NextRetryAt), display.FromNow(reader.NextRetryAt))
	case r.State == messages.Life_Reader_PASSED && len(r.Retries) > 0:
		reader.meaning = "its offset is beyond the last retry, which may have been handled, or skipped by a reset"
	}
	return reader
}
