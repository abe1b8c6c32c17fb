package unpack_test

import (
	"bytes"
	"io"
	"testing"

	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/unpack"
)

func pack(t *testing.T, codec int32, plain []byte) []byte {
	var packed bytes.Buffer
	var writer io.WriteCloser
	switch codec {
	case messages.FlagZlib:
		writer = zlib.NewWriter(&packed)
	case messages.FlagLZ4:
		writer = lz4.NewWriter(&packed)
	case messages.FlagZstd:
		writer, _ = zstd.NewWriter(&packed)
	}
	_, err := writer.Write(plain)
	require.NoError(t, err)
	require.NoError(t, writer.Close())
	return packed.Bytes()
}

func TestABodysStartComesWithItsSizeIfThatIsNearEnough(t *testing.T) {
	plain := bytes.Repeat([]byte("0123456789"), 30_000)
	for _, codec := range []int32{messages.FlagZlib, messages.FlagLZ4, messages.FlagZstd} {
		flag, packed := messages.FlagCompressed|codec, pack(t, codec, plain)
		for _, c := range []struct {
			keep  int
			count int64
			want  unpack.Start
		}{
			{10, 299_990, unpack.Start{Bytes: plain[:10], Size: 300_000}},
			{10, 100, unpack.Start{Bytes: plain[:10], Size: 111, Partial: true}},
			{300_000, 0, unpack.Start{Bytes: plain, Size: 300_000}},
			{1 << 20, 0, unpack.Start{Bytes: plain, Size: 300_000}},
		} {
			start, err := unpack.StartOf(flag, packed, c.keep, c.count)
			require.NoError(t, err)
			require.Equal(t, c.want, start)
		}
		_, err := unpack.StartOf(flag, packed[:len(packed)/2], 10, unpack.MaxBodyBytes)
		require.Error(t, err)
	}
}

func TestTheStartOfAZstdBodyIsReadWithoutItsLargeWindow(t *testing.T) {
	// Each block of this frame repeats one byte 128 Ki times, and its header asks for a window of 1 GiB.
	frame := []byte{0x28, 0xB5, 0x2F, 0xFD, 0, 20 << 3}
	frame = append(frame, bytes.Repeat([]byte{0x02, 0, 0x10, 'x'}, 479)...)
	frame = append(frame, 0x03, 0, 0x10, 'x')
	start, err := unpack.StartOf(messages.FlagCompressed|messages.FlagZstd, frame, 4, unpack.MaxBodyBytes)
	require.NoError(t, err)
	require.Equal(t, "xxxx", string(start.Bytes))
	require.True(t, start.Partial)
}
