package main

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"
)

const wordBytes = 8

// bodies are numbered random bodies that cost nothing to make, and that a client may keep.
// Body n is the stretch of the pool from word n on, and the XOR of that word's halves is n.
type bodies struct {
	pool []byte
	size int
}

func newBodies(count, size int) bodies {
	var pool []byte
	for n := uint32(0); len(pool) < count*wordBytes+size; n++ {
		mask := rand.Uint32()
		pool = binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(pool, mask), mask^n)
	}
	return bodies{pool, size}
}

func (b bodies) at(n int) []byte { return b.pool[n*wordBytes:][:b.size:b.size] }

// number tells which of the first count bodies this is, if it is one.
func (b bodies) number(body []byte, count int) (int, bool) {
	if len(body) != b.size {
		return 0, false
	}
	n := int(binary.LittleEndian.Uint32(body) ^ binary.LittleEndian.Uint32(body[wordBytes/2:]))
	return n, n < count && bytes.Equal(body, b.at(n))
}

// tally checks that each of a backlog's bodies is read. Its note may be called concurrently.
type tally struct {
	bodies        bodies
	seen          []atomic.Bool
	read, unknown atomic.Int64
	first, last   time.Time
	complete      func()
}

func (t *tally) note(body []byte) {
	n, known := t.bodies.number(body, len(t.seen))
	if !known {
		t.unknown.Add(1)
		return
	}
	if t.seen[n].Swap(true) {
		return // every server here delivers at least once
	}
	read := t.read.Add(1)
	if read == 1 {
		t.first = time.Now()
	}
	if read == int64(len(t.seen)) {
		t.last = time.Now()
		t.complete()
	}
}

func (t *tally) verdict() (err error) {
	if missing := int64(len(t.seen)) - t.read.Load(); missing > 0 {
		err = fmt.Errorf("%d of %d acknowledged messages were not read", missing, len(t.seen))
	}
	if unknown := t.unknown.Load(); unknown > 0 {
		err = errors.Join(err, fmt.Errorf("%d messages were read that were not sent", unknown))
	}
	return err
}
