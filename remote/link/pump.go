package link

import (
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"time"
)

var errPeerClosed = errors.New("the peer closed the link")

// activityConn notes that bytes arrive. Life is judged by them, not by whole
// parcels, so a slow connection is not taken for a dead one.
type activityConn struct {
	net.Conn
	active atomic.Bool
}

func (c *activityConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n > 0 {
		c.active.Store(true)
	}
	return n, err
}

// WritesTo makes it a socket.Wrapper.
func (c *activityConn) WritesTo() net.Conn { return c.Conn }

// read handles parcels until the stream ends.
func (s *stream) read(t transport) {
	parcels := &parcelReader{transport: t, memory: s.memory}
	for receive := s.receive; !s.ended(); {
		s.memory.awaitReader()
		if err := parcels.readParcel(receive); err != nil {
			s.end(err)
		}
	}
	s.resetParts()
}

// write sends parcels until the stream has finished or ended. A parcel is whatever
// gathered while the last one was sent, so nothing waits on an idle link. A failed
// write is left for the reader to report, after the answers that came before it.
func (s *stream) write(t transport) {
	var envelopes []envelope
	for {
		s.mu.Lock()
		envelopes = s.out.take(envelopes[:0])
		for i, e := range envelopes {
			if e.reply {
				envelopes[i].target = "" // it only served to keep the order
				continue
			}
			id := uint32(e.requestID)
			s.outbound.SetState(id, waiter{asker: s.outbound.State(id).asker, sent: true})
		}
		beat, over := s.beatDue, s.finishing || s.cause != nil
		s.beatDue = false
		s.mu.Unlock()

		switch {
		case len(envelopes) > 0 || beat:
			s.memory.beginWrite()
			err := sendParcel(t, envelopes)
			s.memory.endWrite(envelopes)
			if err != nil {
				return
			}
			clear(envelopes)
		case over:
			return
		default:
			select {
			case <-s.wakeWriter:
			case <-s.done:
			}
		}
	}
}

// monitor beats, expires requests and ends the stream if the peer falls silent.
// It counts beats, not time, so a pause of this whole process blames no peer.
func (s *stream) monitor(conn *activityConn) {
	ticker := time.NewTicker(s.hub.limits.beat)
	defer ticker.Stop()
	for beats, silent := 1, 0; ; beats++ {
		select {
		case <-s.done:
			return
		case <-ticker.C:
		}
		silent++
		// While we do not read, flow control may keep a live peer from writing.
		if conn.active.Swap(false) || s.paused.Load() {
			silent = 0
		}
		if silent >= silentBeats {
			cause := fmt.Errorf("the peer has been silent for %v", silentBeats*s.hub.limits.beat)
			s.hub.log.Warn("link closed", "peer", s.peer, "cause", cause)
			s.abort(cause)
			return
		}
		s.mu.Lock()
		s.beatDue = true
		s.mu.Unlock()
		signal(s.wakeWriter)
		if beats%sweepBeats == 0 {
			s.expire(time.Now())
		}
	}
}
