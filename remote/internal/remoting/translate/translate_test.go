package translate

import (
	"bytes"
	"compress/zlib"
	"crypto/hmac"
	"crypto/sha1"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/remote/internal/wire"

	"github.com/troupemq/troupe/messages"
)

func TestAStoredReplyThatNoSlaveHasSaysSo(t *testing.T) {
	for shortfall, code := range map[messages.Sent_Shortfall]int32{messages.Sent_NONE: 0, messages.Sent_NO_SLAVE: 11, messages.Sent_SLAVE_TIMEOUT: 12} {
		sent := &messages.Sent{QueueIds: []int32{0}, QueueOffsets: []int64{0}, LogOffsets: []int64{0}, StoreHost: "127.0.0.1:10911", Shortfall: shortfall}
		require.Equal(t, code, replySentReply(nil, sent).code)
	}
}

func TestEveryErrorHasAReplyCode(t *testing.T) {
	for code, name := range messages.Error_Code_name {
		require.Contains(t, replyCodes, messages.Error_Code(code), name)
	}
}

func TestTheCheckOfABodyStopsAtItsLimit(t *testing.T) {
	whole := deflated(t, 5000)
	checked, err := checkBody(messages.FlagCompressed, []byte(whole[:len(whole)-2]), 1000)
	require.NoError(t, err)
	require.EqualValues(t, 1000, checked)
}

func TestPullsAndLookUpsServeAStoredEmptyBodyCompressed(t *testing.T) {
	record := func(body string) []byte {
		return messages.AppendRecord(nil, &messages.Fields{Topic: "orders", Body: []byte(body)})
	}
	stored := slices.Concat(record("before"), record(""), record("after"))
	for _, rep := range []Reply{
		pulledReply(&Call{Asked: &messages.Pull{}}, &messages.Pulled{Records: stored}),
		foundReply(nil, &messages.Found{Records: stored}),
		messageReply(nil, &messages.Found{Records: stored}),
	} {
		served := recordsOf(t, rep.Body)
		require.Len(t, served, 3)
		require.EqualValues(t, messages.FlagCompressed, served[1].SysFlag)
		require.NotEmpty(t, served[1].Body)
		require.Equal(t, "after", string(served[2].Body))
	}
}

func BenchmarkCheckingFourKiBOfZlib(b *testing.B) {
	body := []byte(deflated(b, 128))
	for b.Loop() {
		if _, err := checkBody(messages.FlagCompressed, body, maxCheckedBytes); err != nil {
			b.Fatal(err)
		}
	}
}

func FuzzBatch(f *testing.F) {
	f.Add([]byte("WAIT\x01true"), []byte(member(1, "one", "TAGS\x01B")+member(2, "", "")))
	f.Fuzz(func(t *testing.T, properties, body []byte) {
		r := &Request{Frame: wire.Frame{Body: body}, Peer: netip.MustParseAddrPort("[::1]:5")}
		h := Send{Topic: "orders", batch: true, properties: properties}
		h.Measure(r)
		if count, size := h.records, h.bytes; r.Err == nil {
			records := h.appendRecords(nil, r)
			require.Len(t, records, size)
			require.Len(t, recordsOf(t, records), count)
		}
	})
}

func TestSignatureCoversFieldsAndBody(t *testing.T) {
	for content, want := range map[string]bool{
		"key" + "token" + "true" + "orders" + "body": true,
		"key" + "true" + "orders" + "body":           true,
		"key" + "token" + "orders" + "body":          true,
		"key" + "token" + "true" + "body":            false,
		"key" + "token" + "true" + "orders":          false,
	} {
		mac := hmac.New(sha1.New, []byte("secret"))
		mac.Write([]byte(content))
		r := Request{Frame: wire.Frame{Body: []byte("body")}}
		for name, value := range map[string]string{"topic": "orders", "AccessKey": "key", "SecurityToken": "token", "_UNIQUE_KEY_QUERY": "true",
			"Signature": base64.StdEncoding.EncodeToString(mac.Sum(nil))} {
			r.Fields = append(r.Fields, wire.Field{Name: []byte(name), Value: []byte(value)})
		}
		assert.Equal(t, want, r.SignedWith("secret"), content)
		assert.False(t, r.SignedWith("another"))
	}
}

func recordsOf(t testing.TB, data []byte) (all []messages.Fields) {
	for len(data) > 0 {
		record, rest, err := messages.CutRecord(data)
		require.NoError(t, err)
		all, data = append(all, record.Fields()), rest
	}
	return all
}

func member(userFlag uint32, body, properties string) string {
	be := binary.BigEndian
	out := append(be.AppendUint32(nil, uint32(22+len(body)+len(properties))), make([]byte, 8)...)
	out = append(be.AppendUint32(be.AppendUint32(out, userFlag), uint32(len(body))), body...)
	return string(be.AppendUint16(out, uint16(len(properties)))) + properties
}

func deflated(t testing.TB, lines int) string {
	var packed bytes.Buffer
	writer := zlib.NewWriter(&packed)
	for line := range lines {
		_, err := fmt.Fprintf(writer, "invoice line %6d, %10d\n", line, line*line*7919)
		require.NoError(t, err)
	}
	require.NoError(t, writer.Close())
	return packed.String()
}
