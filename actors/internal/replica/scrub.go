package replica

import (
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/commitlog"
)

const (
	scrubBytesPerSecond = 4 << 20
	// After a pass the scrub rests for scrubRestFactor times as long as that took, within
	// these bounds. It rests the least after each opening of the store.
	scrubRestFactor = 4
	leastScrubRest  = 30 * time.Second
	mostScrubRest   = 24 * time.Hour
)

// scrubStats counts the scrubbing and the repairs since the broker started.
type scrubStats struct {
	passes, checkedBytes, repairs int64
	repairedAt                    time.Time
	// failure is the last error, and failedPass the count of passes at that time.
	failure    string
	failedPass int64
}

func (s *scrubStats) repaired(stretches int, now time.Time) {
	if stretches > 0 {
		s.repairs, s.repairedAt = s.repairs+int64(stretches), now
	}
}

func (s *scrubStats) describe(now time.Time) *messages.Scrub {
	described := &messages.Scrub{Passes: s.passes, CheckedBytes: s.checkedBytes, Repairs: s.repairs}
	if s.repairs > 0 {
		described.RepairedAgoMs = now.Sub(s.repairedAt).Milliseconds()
	}
	if s.passes <= s.failedPass+1 {
		described.Failure = s.failure
	}
	return described
}

// scrub reads the whole log again and again, outside the actor, so that damage is found
// while another copy is still intact. The store passes what it finds on to repair.
type scrub struct {
	*roleSession
	scrubber  *commitlog.Scrubber
	passBytes int64
}

func (s *scrub) step() {
	var step commitlog.ScrubStep
	s.ctx.Go(func() error {
		return s.opened.Do(func() (err error) {
			if s.scrubber == nil {
				s.scrubber = s.commitLog.NewScrubber()
			}
			step, err = s.scrubber.Step()
			return err
		})
	}, func(err error) {
		if !s.ended {
			s.replace(step.Unreadable, func() { s.after(s.count(step, err), s.step) })
		}
	})
}

// replace writes a peer's copy over each stretch that the disk cannot read. What stays is tried again in the next pass.
func (s *scrub) replace(stretches []commitlog.Unreadable, then func()) {
	if len(stretches) == 0 {
		then()
		return
	}
	bad := stretches[0]
	peers, _ := s.repair.peers()
	s.collect(bad.Request, peers, nil, func(frames []byte) {
		if err := s.commitLog.ReplaceUnreadable(bad, frames); err == nil {
			s.Log.Warn("a part of the commit log could not be read, and is written again from another broker's copy", "error", bad.Err)
			s.scrubStats.repaired(1, s.ctx.Now())
		} else {
			s.fail(bad.Err)
		}
		s.replace(stretches[1:], then)
	})
}

// collect adds to the first frames of a request as many as the peers have without a gap.
func (s *scrub) collect(request *messages.ReadLog, peers []string, frames []byte, then func([]byte)) {
	rest := proto.CloneOf(request)
	rest.LogOffset += int64(len(frames))
	if len(peers) == 0 || rest.LogOffset >= rest.End || len(frames) > maxFrameBytes {
		then(frames)
		return
	}
	s.repair.readFromPeer(peers[0], rest, nil, func(copied *messages.LogFrames) {
		if len(copied.GetFrames()) > 0 && copied.LogOffset == rest.LogOffset {
			s.collect(request, peers, append(frames, copied.Frames...), then)
		} else {
			s.collect(request, peers[1:], frames, then)
		}
	})
}

func (s *scrub) fail(err error) {
	stats := &s.scrubStats
	if stats.describe(s.ctx.Now()).Failure == "" {
		s.Log.Error("cannot check a part of the commit log", "error", err)
	}
	stats.failure, stats.failedPass = strings.ToValidUTF8(err.Error(), "?"), stats.passes
}

// count takes in the result of a step, and returns the pause before the next.
func (s *scrub) count(step commitlog.ScrubStep, err error) time.Duration {
	stats := &s.scrubStats
	if err != nil {
		s.fail(err)
	}
	stats.repaired(step.Rewritten, s.ctx.Now())
	stats.checkedBytes += step.Bytes
	s.passBytes += step.Bytes
	if !step.PassEnded {
		return scrubTime(step.Bytes)
	}
	rest := min(max(scrubRestFactor*scrubTime(s.passBytes), leastScrubRest), mostScrubRest)
	stats.passes, s.passBytes = stats.passes+1, 0
	return rest
}

func scrubTime(bytes int64) time.Duration {
	return time.Duration(bytes) * (time.Second / scrubBytesPerSecond)
}
