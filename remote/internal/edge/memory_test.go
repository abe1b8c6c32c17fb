package edge

import (
	"bytes"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/budget"
)

func TestOnlyAPeerThatStallsWhileOthersWantItsMemoryIsEnded(t *testing.T) {
	const step = StallTime / 8
	for name, c := range map[string]struct {
		each          func(*StallWatch)
		wanted, ended bool
	}{
		"it has stopped":        {func(*StallWatch) {}, true, true},
		"it trickles":           {func(w *StallWatch) { w.Moved(ProgressBytes / 16) }, true, true},
		"nobody wants it":       {func(*StallWatch) {}, false, false},
		"it is slow but steady": {func(w *StallWatch) { w.Moved(ProgressBytes / 4) }, true, false},
		"it has finished":       {(*StallWatch).End, true, false},
		"it finishes many":      {func(w *StallWatch) { w.End(); w.Begin() }, true, false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				share, began := budget.New(1).Replies, time.Now()
				var endedAfter atomic.Int64
				w := NewStallWatch(func(error) { endedAfter.Store(int64(time.Since(began))) }, share)
				defer w.Close()
				w.Begin()
				for range 80 {
					c.each(w)
					if c.wanted {
						share.TryTake(share.LimitBytes())
					}
					time.Sleep(step)
				}
				assert.Equal(t, map[bool]time.Duration{true: StallTime}[c.ended], time.Duration(endedAfter.Load()))
			})
		})
	}
}

func TestServersShareTheMemoryForSendsAndWakeEachOther(t *testing.T) {
	memory, limits := budget.New(1), CreditLimits{SendBytes: 1 << 30, ServerSendBytes: 1 << 30, SendWait: time.Second}
	woken, now := 0, time.Now()
	hog := NewCredits(limits).Within(memory).Open(nil)
	other := NewCredits(limits).Within(memory).Open(func() { woken++ })

	hog.Take(memory.Requests.LimitBytes())
	require.Equal(t, MustWait, other.Admit(now, 0))
	hog.Return(1)
	assert.Equal(t, 1, woken)
	require.Equal(t, Admitted, other.Admit(now, 0))
	other.Take(1)
	hog.Return(1)
	assert.Equal(t, MustWait, other.Admit(now, 0), "the last part is for connections with nothing in flight")
}

func TestAPeerThatIsBehindIsNotReadWhileThereIsNoMemoryForReplies(t *testing.T) {
	share := budget.New(1).Replies
	b := Backlog{Limits: BacklogLimits{PauseReplyBytes: 1 << 30}, Memory: share}
	share.Add(share.LimitBytes())
	assert.False(t, b.Paused())
	b.Add(2)
	assert.True(t, b.Paused())
	assert.False(t, b.Remove(1))
	assert.True(t, b.Remove(1))
}

func TestPullsPassAFullShareOnlyALittle(t *testing.T) {
	memory := budget.New(1)
	memory.Waiting.Add(memory.Waiting.LimitBytes())
	assert.Nil(t, TakeForCall(memory, HeldPull, 100))
	assert.Equal(t, messages.Error_UNAVAILABLE, TakeForCall(memory, HeldPull, memory.Waiting.LimitBytes()/4).GetCode())
}

func TestAWriteIsCutIntoPiecesWithNoByteLost(t *testing.T) {
	whole := bytes.Repeat([]byte("0123456"), ProgressBytes/2)
	var written []byte
	for rest := (net.Buffers{whole[:5], whole[5:ProgressBytes], whole[ProgressBytes:]}); len(rest) > 0; {
		var piece net.Buffers
		piece, rest = CutPiece(rest)
		joined := bytes.Join(piece, nil)
		require.LessOrEqual(t, len(joined), ProgressBytes)
		written = append(written, joined...)
	}
	assert.True(t, bytes.Equal(whole, written))
}
