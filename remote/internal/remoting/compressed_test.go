package remoting

import (
	"bytes"
	"compress/zlib"
	"fmt"
	"io"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/remote/internal/remoting/translate"
)

func compressedAs(t testing.TB, codec int32, lines int) string {
	var packed bytes.Buffer
	var writer io.WriteCloser = zlib.NewWriter(&packed)
	switch codec {
	case messages.FlagLZ4:
		writer = lz4.NewWriter(&packed)
	case messages.FlagZstd:
		encoder, err := zstd.NewWriter(&packed)
		require.NoError(t, err)
		writer = encoder
	}
	for line := range lines {
		_, err := fmt.Fprintf(writer, "invoice line %6d, %10d\n", line, line*line*7919)
		require.NoError(t, err)
	}
	require.NoError(t, writer.Close())
	return packed.String()
}

func TestACompressedBodyIsLabelledByWhatItIsAndRefusedIfDamaged(t *testing.T) {
	g := newRig(t, translate.BrokerCodes)
	c := g.dial()
	storedFlag := func(send frame) int32 {
		c.send(send)
		a := g.next()
		sysFlag := recordsOf(t, a.msg.(*messages.Send).Records)[0].SysFlag
		g.store(a)
		c.expect(1, 0)
		return sysFlag
	}
	asLZ4 := fields{"f": fmt.Sprint(messages.FlagCompressed | messages.FlagLZ4)}
	require.Zero(t, storedFlag(sendOf(1, "not compressed", asLZ4)))
	for _, codec := range []int32{messages.FlagZlib, messages.FlagLZ4, messages.FlagZstd} {
		whole := compressedAs(t, codec, 200)
		for _, damaged := range []string{whole[:len(whole)/2], whole[:len(whole)-2], whole[:40] + "spoilt" + whole[46:]} {
			c.send(sendOf(2, damaged, asLZ4), batchOf(3, member(0, whole, "")+member(0, damaged, ""), asLZ4))
			require.Contains(t, c.expect(2, 13).Remark, "cannot be decompressed")
			c.expect(3, 13)
		}
		require.Equal(t, messages.FlagCompressed|codec, storedFlag(sendOf(1, whole, asLZ4)))
	}
}
