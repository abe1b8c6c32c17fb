package translate

import (
	"bytes"
	"errors"
	"io"
	"sync"

	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/remote/internal/edge"
)

// maxCheckedBytes bounds the work for one frame: what its bodies unpack to beyond this is taken on trust.
const maxCheckedBytes = 64 << 20

// bodyChecker finds compressed bodies that cannot be unpacked. A Java consumer would drop
// such a message, and those that follow it in its pull.
type bodyChecker struct {
	source bytes.Reader
	zlib   io.Reader // nil until a body has had a sound header
	lz4    *lz4.Reader
	zstd   *zstd.Decoder
}

var bodyCheckers = sync.Pool{New: func() any {
	const maxWindowBytes = 8 << 20
	// With a concurrency of 1 a decoder starts no goroutine, and needs no closing. Only a bad option could fail it.
	decoder, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindowBytes))
	return &bodyChecker{lz4: lz4.NewReader(nil), zstd: decoder}
}}

// checkBody unpacks up to maxBytes of a body if it is compressed, and returns how many it did.
func checkBody(sysFlag int32, body []byte, maxBytes int64) (checked int64, err error) {
	sysFlag = messages.LabelCompression(sysFlag, body)
	if sysFlag&messages.FlagCompressed == 0 || maxBytes <= 0 {
		return 0, nil
	}
	defer edge.BeginUnpacking()()
	checker := bodyCheckers.Get().(*bodyChecker)
	defer bodyCheckers.Put(checker)
	checker.source.Reset(body)
	defer checker.source.Reset(nil)
	plain, err := checker.open(sysFlag & messages.FlagCodec)
	if err == nil {
		checked, err = io.Copy(io.Discard, io.LimitReader(plain, maxBytes))
	}
	if errors.Is(err, zstd.ErrWindowSizeExceeded) || errors.Is(err, zstd.ErrDecoderSizeExceeded) {
		return checked, nil // it may be sound, and needs more memory than a check gets
	}
	return checked, err
}

func (c *bodyChecker) open(codec int32) (io.Reader, error) {
	switch codec {
	case messages.FlagLZ4:
		c.lz4.Reset(&c.source)
		return c.lz4, nil
	case messages.FlagZstd:
		return c.zstd, c.zstd.Reset(&c.source)
	}
	if used, ok := c.zlib.(zlib.Resetter); ok {
		return c.zlib, used.Reset(&c.source, nil)
	}
	reader, err := zlib.NewReader(&c.source)
	if err == nil {
		c.zlib = reader
	}
	return reader, err
}
