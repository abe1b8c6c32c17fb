package main

import (
	"bytes"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestTallyIsCompleteOnlyWithEveryBody(t *testing.T) {
	b, complete := newBodies(3, 100), false
	tally := &tally{bodies: b, seen: make([]atomic.Bool, 3), complete: func() { complete = true }}
	for _, n := range []int{2, 0, 0} {
		tally.note(b.at(n))
	}
	assert.False(t, complete)
	assert.ErrorContains(t, tally.verdict(), "1 of 3 acknowledged messages were not read")
	tally.note(b.at(1))
	assert.True(t, complete)
	assert.NoError(t, tally.verdict())
}

func TestTallyRefusesWhatWasNotSent(t *testing.T) {
	b := newBodies(3, 100)
	tally := &tally{bodies: b, seen: make([]atomic.Bool, 2)}
	damaged := bytes.Clone(b.at(0))
	damaged[99]++
	for _, body := range [][]byte{damaged, b.at(0)[:4], b.at(2)} {
		tally.note(body)
	}
	assert.ErrorContains(t, tally.verdict(), "3 messages were read that were not sent")
}
