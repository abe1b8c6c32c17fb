package persist

import (
	"errors"
	"time"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/incident"
	"github.com/troupemq/troupe/storage/commitlog"
	"github.com/troupemq/troupe/storage/dedup"
)

// This file gives each decider the window of recent messages, by which it knows a send that is repeated.
// The window is read from the log on another goroutine. A follower keeps it nearly up to date, so
// that little is left to read when it is elected. Only the sends that need it wait for it.

const (
	// followBytes is how far a follower lets its log run ahead of its window.
	followBytes = 4 << 20
	// stallTime is how long a job may wait for the log before the broker stops saying that it takes sends.
	stallTime = 10 * time.Second
)

// windowReader is the writer's window until a decider has it. Another takes its place when that decider ends.
type windowReader struct {
	window  *dedup.Window
	reading bool
	// needed is the log offset up to which the decider needs it read.
	needed int64
}

// followWindow reads on in a voting group's log, which is applied up to a log offset, if enough of it is new.
func (w *writer) followWindow(applied int64) {
	if w.decider != nil || !w.opened.Role.InGroup() {
		return
	}
	if r := w.windowReader(); !r.reading && applied-r.window.ReadTo() >= followBytes {
		w.readWindow(r, applied)
	}
}

// prepareWindow gets a new decider its window. state is the decider's first.
func (w *writer) prepareWindow(state *messages.Checkpoint) {
	r := w.windowReader()
	r.needed = 0
	if state.MessageLogOffset >= 0 {
		r.needed = state.LogOffset
	}
	w.completeWindow(r)
}

func (w *writer) windowReader() *windowReader {
	if w.window == nil {
		w.window = &windowReader{window: dedup.New(w.View.Monotonic())}
	}
	return w.window
}

// completeWindow reads what the decider's window still lacks, and then hands it over.
func (w *writer) completeWindow(r *windowReader) {
	switch {
	case r.reading || w.decider == nil:
	case r.window.ReadTo() < r.needed:
		w.readWindow(r, r.needed)
	default:
		w.decider.UseWindow(r.window)
		w.takeWaitingForWindow()
	}
}

// readWindow lends the window to a goroutine. If that fails, sends go on with as much as it has read.
func (w *writer) readWindow(r *windowReader, to int64) {
	log, wallNow := w.opened.Store.Log, w.View.Now()
	r.reading = true
	r.window.Advance(w.View.Monotonic())
	w.ctx.Go(func() error { return r.window.Read(log, to, wallNow) }, func(err error) {
		r.reading = false
		if r != w.window {
			return
		}
		if err != nil && !errors.Is(err, commitlog.ErrClosed) {
			w.Log.Warn("cannot read the recent messages; a retry of one of them may be stored twice", "error", err)
		}
		w.completeWindow(r)
	})
}

// mustWaitForWindow reports whether a job is a send that needs the window, or comes after one that waits for it.
func (w *writer) mustWaitForWindow(j job) bool {
	send, isSend := j.request.(*messages.Send)
	return isSend && !w.decider.HasWindow() && (len(w.waitingForWindow) > 0 || w.decider.NeedsWindow(send))
}

// takeWaitingForWindow takes those sends again, once there is a window or no decider.
func (w *writer) takeWaitingForWindow() {
	for len(w.waitingForWindow) > 0 {
		j := w.waitingForWindow[0]
		w.waitingForWindow[0], w.waitingForWindow = job{}, w.waitingForWindow[1:]
		w.retake(j)
	}
}

// answersProbe reports whether a job is a Send of no messages that is answered at once. Its sender asks whether
// a broker that has been silent is the master still, or is gone. A disk that is slow for a moment must not hide that.
// A master that could not even look for a send's first attempt says no, so that sends do not wait for it for ever.
func (w *writer) answersProbe(j job) bool {
	send, isSend := j.request.(*messages.Send)
	if !isSend || len(send.Batches)+len(send.Records) > 0 || w.tooFewReplicas(j) != nil {
		return false
	}
	return len(w.unapplied) == 0 || w.ctx.Since(w.unapplied[0].since) < stallTime
}

func (b brokerState) Monotonic() time.Time { return b.View.Monotonic() }

func (b brokerState) Incidents() *incident.Log { return b.View.Incidents }

func (b brokerState) CountRepeats(count int) { b.Meters.Repeats.Add(int64(count)) }

func (b brokerState) NoteWindowReach(reach time.Duration) {
	b.Meters.WindowReachMS.Store(reach.Milliseconds())
}
