package unpack

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"

	"github.com/troupemq/troupe/messages"
)

// The largest zstd window that Start keeps, which is the most that the format asks every decoder to support.
const (
	maxWindowLog   = 23
	maxWindowBytes = 1 << maxWindowLog
)

var zstdStreams = sync.Pool{New: func() any {
	// With a concurrency of 1 a decoder starts no goroutine, and reads no further than it is asked to. Only a bad option could fail it.
	decoder, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindowBytes), zstd.WithDecoderMaxMemory(maxWindowBytes))
	return decoder
}}

// Start is the first part of a body, as it was before its producer compressed it.
type Start struct {
	Bytes []byte
	// Size is that of the whole body or, if Partial is set, the least that it can be.
	Size    int64
	Partial bool
}

// StartOf copies up to keepBytes of a body, and unpacks about countBytes more to learn its size.
// Beside what it keeps it needs under 10 MiB, whatever the body's size.
func StartOf(sysFlag int32, body []byte, keepBytes int, countBytes int64) (Start, error) {
	if sysFlag&messages.FlagCompressed == 0 {
		return Start{Bytes: bytes.Clone(body[:min(len(body), keepBytes)]), Size: int64(len(body))}, nil
	}
	switch sysFlag & messages.FlagCodec {
	case 0, messages.FlagZlib:
		plain, err := zlib.NewReader(bytes.NewReader(body))
		if err != nil {
			return Start{}, err
		}
		return readStart(plain, keepBytes, countBytes)
	case messages.FlagLZ4:
		plain := lz4.NewReader(bytes.NewReader(body))
		defer plain.Reset(nil) // which returns its blocks to their pool
		return readStart(plain, keepBytes, countBytes)
	case messages.FlagZstd:
		return startOfZstd(body, keepBytes, countBytes)
	}
	return Start{}, fmt.Errorf("the compression %#x is unknown", sysFlag&messages.FlagCodec)
}

func readStart(plain io.Reader, keepBytes int, countBytes int64) (Start, error) {
	kept, err := io.ReadAll(io.LimitReader(plain, int64(keepBytes)))
	if err != nil || len(kept) < keepBytes {
		return Start{Bytes: kept, Size: int64(len(kept))}, err
	}
	counted, err := io.Copy(io.Discard, io.LimitReader(plain, countBytes+1))
	return Start{Bytes: kept, Size: int64(len(kept)) + counted, Partial: counted > countBytes}, err
}

// startOfZstd reads a frame whose window is too large as one with a smaller window. That
// gives the same bytes at first, since none can refer further back than the frame's start.
func startOfZstd(body []byte, keepBytes int, countBytes int64) (Start, error) {
	var header zstd.Header
	if err := header.Decode(body); err != nil {
		return Start{}, err
	}
	var source io.Reader = bytes.NewReader(body)
	narrowed := header.WindowSize > maxWindowBytes || header.SingleSegment && header.FrameContentSize > maxWindowBytes
	if narrowed {
		const descriptorAt, hasChecksum, leastWindowLog = 4, 0x04, 10
		narrow := append(bytes.Clone(body[:descriptorAt]), body[descriptorAt]&hasChecksum, (maxWindowLog-leastWindowLog)<<3)
		source = io.MultiReader(bytes.NewReader(narrow), bytes.NewReader(body[header.HeaderSize:]))
		countBytes = min(countBytes, maxWindowBytes/2)
	}
	plain := zstdStreams.Get().(*zstd.Decoder)
	defer func() {
		_ = plain.Reset(nil) // it lets go of the body, and fails only once it is closed
		zstdStreams.Put(plain)
	}()
	if err := plain.Reset(source); err != nil {
		return Start{}, err
	}
	start, err := readStart(plain, keepBytes, countBytes)
	if errors.Is(err, zstd.ErrWindowSizeExceeded) || errors.Is(err, zstd.ErrDecoderSizeExceeded) { // of a later frame
		start.Partial, err = true, nil
	}
	return start, err
}
