package messages_test

import (
	"encoding/hex"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
)

func order(born string) *messages.Fields {
	return &messages.Fields{
		Topic: "T", QueueID: -1, UserFlag: 7, BornTimeMS: 1000, BornHost: netip.MustParseAddrPort(born),
		Retries: 2, Body: []byte("hi"), Properties: messages.Properties("TAGS\x01A"),
	}
}

func TestServedRecordHasRocketMQsLayout(t *testing.T) {
	sent := messages.Record(messages.AppendRecord(nil, order("10.0.0.1:5")))
	stored := messages.Record(sent.AppendStored(nil, 3, 9, 2000, messages.Properties(nil).Append("C", "d")))
	served := stored.AppendServed(nil, 0x1234, netip.MustParseAddrPort("127.0.0.1:10911"))
	want := "00000069 daa320a7 58932aac 00000003 00000007 0000000000000009 0000000000001234 00000000" +
		"00000000000003e8 0a000001 00000005 00000000000007d0 7f000001 00002a9f 00000002 0000000000000000" +
		"00000002 6869 01 54 000b 54414753014102 43016402"
	require.Equal(t, strings.ReplaceAll(want, " ", ""), hex.EncodeToString(served))
}

func TestRecordKeepsItsFieldsWithAnyMixOfAddresses(t *testing.T) {
	for _, born := range []string{"10.0.0.1:5", "[fd00::1]:5"} {
		for _, host := range []string{"127.0.0.1:10911", "[::1]:10911"} {
			sent := messages.Record(messages.AppendRecord(nil, order(born)))
			stored := messages.Record(sent.AppendStored(nil, 3, 9, 2000, nil))
			got, rest, err := messages.CutRecord(append(stored.AppendServed(nil, 77, netip.MustParseAddrPort(host)), 'x'))
			require.NoError(t, err)
			require.Equal(t, "x", string(rest))
			want := *order(born)
			want.QueueID, want.SysFlag = 3, got.SysFlag()
			require.Equal(t, want, got.Fields())
			require.Equal(t, host, got.StoreHost().String())
			require.Equal(t, []int64{9, 77, 2000}, []int64{got.QueueOffset(), got.LogOffset(), got.StoreTimeMS()})
		}
	}
}

func TestTagHashIsJavas(t *testing.T) {
	for tag, want := range map[string]int32{"": 0, "Aa": 2112, "BB": 2112, "TagA": 2598919, "订单": 1129459, "😀": 1772899} {
		require.Equal(t, want, messages.TagHash([]byte(tag)), tag)
	}
}

func TestPropertiesPassOverEmptyPairsAndLetTheLastWin(t *testing.T) {
	p := messages.Properties("a\x011\x02\x01x\x02empty\x01\x02junk\x02a\x012")
	require.Equal(t, "2", string(p.Get("a")))
	require.Nil(t, p.Get("empty"))
	require.Equal(t, "b\x013\x02", string(p.Append("b", "3").Without("a")))
}

func TestOffsetIDNamesBrokerAndOffset(t *testing.T) {
	broker := netip.MustParseAddrPort("127.0.0.1:10911")
	id := string(messages.AppendOffsetID(nil, broker, 0x11423))
	require.Equal(t, "7F00000100002A9F0000000000011423", id)
	host, offset, err := messages.ParseOffsetID(id)
	require.NoError(t, err)
	require.Equal(t, broker, host)
	require.EqualValues(t, 0x11423, offset)
	_, _, err = messages.ParseOffsetID(id[2:])
	require.ErrorContains(t, err, "not an offset id")
}

func TestNamesFollowRocketMQsRules(t *testing.T) {
	require.Nil(t, messages.CheckTopicName("%RETRY%ns%a_b-c|d"))
	require.Nil(t, messages.CheckTopicName(strings.Repeat("a", messages.MaxTopicBytes)))
	for _, name := range []string{"", "../x", "a b", "订单", strings.Repeat("a", messages.MaxTopicBytes+1)} {
		require.NotNil(t, messages.CheckTopicName(name), name)
	}
}

func FuzzCutRecord(f *testing.F) {
	f.Add(messages.AppendRecord(nil, order("10.0.0.1:5")))
	f.Add(messages.AppendRecord(nil, order("[fd00::1]:5")))
	f.Fuzz(func(t *testing.T, input []byte) {
		record, _, err := messages.CutRecord(input)
		if err != nil {
			return
		}
		served, rest, err := messages.CutRecord(record.AppendServed(nil, 1, netip.MustParseAddrPort("[::1]:1")))
		require.NoError(t, err)
		require.Empty(t, rest)
		require.Equal(t, record.Body(), served.Body())
		require.Equal(t, record.Fields().Properties.Without(), served.Properties().Without())
	})
}
