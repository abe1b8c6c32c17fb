package buffer

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
)

// overwritePool fills what the pool would give out next for a size.
func overwritePool(size int) {
	for range 64 {
		b := Get(size)
		clear(b.Bytes[:cap(b.Bytes)])
	}
}

func TestSizesAreRoundedUpToAPowerOfTwo(t *testing.T) {
	for size, want := range map[int]int{0: 64, 64: 64, 65: 128, 5000: 8192, maxPooledBytes + 1: maxPooledBytes + 1} {
		b := Get(size)
		assert.Empty(t, b.Bytes)
		assert.Equal(t, want, b.Room(), "for %d", size)
	}
}

func TestGrowingKeepsTheContent(t *testing.T) {
	var b Buffer
	b.Grow(5)
	b.Bytes = append(b.Bytes, "hello"...)
	b.Grow(1000)
	overwritePool(5)
	assert.Equal(t, "hello", string(b.Bytes))
	assert.GreaterOrEqual(t, b.Room(), 1000)
}

func TestASliceFromElsewhereNeverEntersThePool(t *testing.T) {
	own := append(make([]byte, 0, 64), "a program's own"...)
	wrapped, replaced := Buffer{Bytes: own}, Get(64)
	replaced.Bytes = own
	wrapped.Release()
	replaced.Release()
	overwritePool(64)
	assert.Equal(t, "a program's own", string(own))
}

func TestReleasingTwiceGivesTheBytesOutOnce(t *testing.T) {
	b := Get(64)
	b.Release()
	b.Release()
	first, second := Get(64), Get(64)
	assert.NotSame(t, first.pooled, second.pooled)
}

func TestBytesLentToAFailedRequestAreNotReused(t *testing.T) {
	for _, answer := range []any{errors.New("no answer in time"), nil} {
		b := Get(64)
		lent := append(b.Bytes, "still in a mailbox"...)
		b.ReleaseAfter(answer)
		b.Release()
		overwritePool(64)
		assert.Equal(t, "still in a mailbox", string(lent))
	}
}
