package client

import (
	"bytes"
	"errors"
	"io"
	"sync"

	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"

	"github.com/troupemq/troupe/actors/internal/unpack"
	"github.com/troupemq/troupe/messages"
)

// Compression is a way to compress bodies. A Client reads all of them, whichever it writes.
type Compression int

const (
	NoCompression Compression = iota
	// Zlib can be read by every RocketMQ client.
	Zlib
	// LZ4 and Zstd can be read by the Java client from 4.9.4 on, and not by the official Go client.
	LZ4
	Zstd
)

const (
	// compressFromBytes is where RocketMQ's clients begin to compress.
	compressFromBytes = 4 << 10
	maxBodyBytes      = unpack.MaxBodyBytes
)

// resettable is a compressor that can be used again, which spares its large tables.
type resettable interface {
	io.WriteCloser
	Reset(io.Writer)
}

type codecs struct {
	writers  [Zstd + 1]sync.Pool
	unpacker *unpack.Unpacker
}

func newCodecs() *codecs { return &codecs{unpacker: unpack.New()} }

func newWriter(compression Compression) (resettable, error) {
	switch compression {
	case Zlib:
		return zlib.NewWriter(nil), nil
	case LZ4:
		writer := lz4.NewWriter(nil)
		return writer, writer.Apply(lz4.BlockSizeOption(lz4.Block64Kb))
	}
	return zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1))
}

// compress returns the body to send and its system flag. One that would not shrink is sent as it is.
func (c *codecs) compress(compression Compression, body []byte) (_ []byte, sysFlag int32, err error) {
	if compression == NoCompression || len(body) < compressFromBytes {
		return body, 0, nil
	}
	writer, pooled := c.writers[compression].Get().(resettable)
	if !pooled {
		if writer, err = newWriter(compression); err != nil {
			return nil, 0, err
		}
	}
	defer c.writers[compression].Put(writer)
	var packed bytes.Buffer
	writer.Reset(&packed)
	_, err = writer.Write(body)
	if err = errors.Join(err, writer.Close()); err != nil || packed.Len() >= len(body) {
		return body, 0, err
	}
	codec := [...]int32{Zlib: messages.FlagZlib, LZ4: messages.FlagLZ4, Zstd: messages.FlagZstd}[compression]
	return packed.Bytes(), messages.FlagCompressed | codec, nil
}

func (c *codecs) decompress(sysFlag int32, body []byte) ([]byte, error) {
	return c.unpacker.Body(sysFlag, body)
}
