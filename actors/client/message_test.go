package client

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
)

func TestNamesAreWrappedAsTheJavaClientDoes(t *testing.T) {
	for name, wrapped := range map[string]string{
		"orders": "ns%orders", "ns%orders": "ns%orders", "other%orders": "ns%other%orders", "": "",
		"%RETRY%billing": "%RETRY%ns%billing", "%DLQ%billing": "%DLQ%ns%billing", "%DLQ%ns%billing": "%DLQ%ns%billing",
		"TBW102": "TBW102", "rmq_sys_x": "rmq_sys_x", "CID_RMQ_SYS_X": "CID_RMQ_SYS_X",
	} {
		require.Equal(t, wrapped, namespace("ns").wrap(name))
		require.Equal(t, name, namespace("").wrap(name))
	}
}

func TestDelaysAreRoundedUp(t *testing.T) {
	for want, m := range map[string]Message{
		"TIMER_DELAY_MS=1":             {Delay: time.Nanosecond},
		"TIMER_DELAY_MS=1000":          {Delay: time.Second},
		"TIMER_DELAY_MS=9223372036855": {Delay: 1<<63 - 1},
		"TIMER_DELIVER_MS=5001":        {DeliverAt: time.Unix(5, 1)},
		"TIMER_DELIVER_MS=5000":        {DeliverAt: time.Unix(5, 0)},
		"DELAY=3":                      {DelayLevel: 3},
	} {
		name, value, err := m.delay()
		require.NoError(t, err)
		require.Equal(t, want, name+"="+value)
	}
}

func TestReplyThatOnlyClaimsToBeCompressedIsTakenAsItIs(t *testing.T) {
	c := newClient()
	reply := func(sysFlag int32) messages.Record {
		return messages.AppendRecord(nil, &messages.Fields{Topic: "replies", SysFlag: sysFlag, Body: []byte("plain text")})
	}
	d, err := c.decodeReply(reply(messages.FlagCompressed))
	require.NoError(t, err)
	require.Equal(t, "plain text", string(d.Body))
	_, err = c.decodeReply(reply(messages.FlagCompressed | messages.FlagZstd))
	require.ErrorIs(t, err, ErrInvalid)
}
