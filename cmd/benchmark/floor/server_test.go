//go:build linux

package main

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"slices"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// client sends what its Reader has, and takes the replies in its Writer.
type client struct {
	io.Reader
	io.Writer
}

func frame(header, body string) []byte {
	out := binary.BigEndian.AppendUint32(nil, uint32(lengthBytes+len(header)+len(body)))
	out = binary.BigEndian.AppendUint32(out, uint32(len(header)))
	return append(out, header+body...)
}

func reply(opaque, at int) []byte {
	return frame(fmt.Sprintf(`{"code":0,"extFields":{"queueOffset":"%d"},"flag":1,"opaque":%d}`, at, opaque), "")
}

var (
	first, second = frame(`{"opaque":7,"version":1}`, "order 1"), frame(`{"opaque":42}`, "order 2")
	sends         = slices.Concat(first, second)
	answers       = slices.Concat(reply(7, 0), reply(42, len(first)))
)

func TestFramesAreStoredAndAnsweredHoweverTheyAreCut(t *testing.T) {
	for _, source := range []io.Reader{bytes.NewReader(sends), iotest.OneByteReader(bytes.NewReader(sends))} {
		var file, got bytes.Buffer
		require.NoError(t, (&server{file: &file}).serve(client{source, &got}))
		assert.Equal(t, sends, file.Bytes())
		assert.Equal(t, answers, got.Bytes())
	}
}

func TestOneSyncComesBeforeAllTheRepliesThatWait(t *testing.T) {
	var got bytes.Buffer
	s := &server{file: io.Discard, unsynced: make(chan replies, 2)}
	require.NoError(t, s.serve(client{iotest.OneByteReader(bytes.NewReader(sends)), &got}))
	close(s.unsynced)
	syncs := 0
	require.NoError(t, s.commit(func() error {
		syncs++
		assert.Zero(t, got.Len())
		return nil
	}))
	assert.Equal(t, 1, syncs)
	assert.Equal(t, answers, got.Bytes())
}

func TestWhatIsNoFrameEndsTheConnection(t *testing.T) {
	err := (&server{file: io.Discard}).serve(client{bytes.NewReader([]byte("GET / HTTP/1.1")), io.Discard})
	assert.ErrorIs(t, err, errBadFrame)
}
