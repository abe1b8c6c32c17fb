package remoting

import (
	"io"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/remote/internal/remoting/translate"
)

const (
	java4, java5       = 409, 479
	codeMembersChanged = 40
)

func balanced(c *Config) { c.Balanced = true }

func byJava(version int32, f frame) frame {
	f.Language, f.Version = "JAVA", version
	return f
}

func TestOnlyAnUnknownReaderThatChecksTagsItselfIsGivenEveryMessage(t *testing.T) {
	for name, test := range map[string]struct {
		balanced bool
		language string
		want     string
	}{
		"tags":             {true, "TAG", "*"},
		"SQL":              {true, "SQL92", ""},
		"no load balancer": {false, "TAG", ""},
	} {
		g := newRig(t, translate.BrokerCodes, func(c *Config) { c.Balanced = test.balanced })
		g.dial().send(byJava(java5, frame{Code: 11, Fields: with(pullFields, fields{"expressionType": test.language})}))
		pull := g.next()
		require.Equal(t, test.want, pull.msg.(*messages.Pull).Subscription.GetExpression(), name)
		g.answer(pull, &messages.Pulled{})
	}
}

func TestAMovedConsumerIsLeftOffItsListForAMoment(t *testing.T) {
	g := newRig(t, translate.BrokerCodes, balanced)
	c := g.dial()
	commit, list := frame{Code: 15, Flag: 2, Fields: pullFields}, frame{Code: 38, Opaque: 1, Fields: queueFields}
	c.send(byJava(java4, commit), byJava(java4, list))
	g.answer(g.next(), &messages.Done{})
	for notices := 0; notices <= int(restartTime/restartPause); {
		if got := c.receive(); got.Code == codeMembersChanged {
			notices++
		} else {
			require.Contains(t, got.body, nobody)
		}
	}
	c.send(byJava(java4, commit), byJava(java4, list))
	g.answer(g.next(), &messages.Done{})
	g.answer(g.next(), &messages.Members{ClientIds: []string{"itself"}})
	require.Contains(t, c.expect(1, 0).body, "itself")
}

func TestAMovedProducerIsAnnouncedForItsRepliesAndCheckBacks(t *testing.T) {
	g := newRig(t, translate.BrokerCodes, balanced)
	c := g.dial()
	// announced sends a message, and returns the heartbeat that came before it, or nil.
	announced := func(changes fields) (beat *messages.Heartbeat) {
		c.send(sendOf(1, "a", changes))
		next := g.next()
		if beat, _ = next.msg.(*messages.Heartbeat); beat != nil {
			g.answer(next, &messages.Done{})
			next = g.next()
		}
		g.store(next)
		c.expect(1, 0)
		return beat
	}
	request := fields{"i": "REPLY_TO_CLIENT\x01asker"}
	require.Nil(t, announced(nil))
	require.Equal(t, "asker", announced(request).Client.Id)
	require.Nil(t, announced(request))
	both := announced(fields{"a": "payments", "f": "4", "i": "UNIQ_KEY\x01id\x02TRAN_MSG\x01true"})
	require.Equal(t, "asker", both.Client.Id)
	require.Equal(t, []string{"shop", "payments"}, both.ProducerGroups)
}

func TestBehindALoadBalancerOnlyJava4IsMadeToCloseAfterItsLastReply(t *testing.T) {
	for version, want := range map[int32][]byte{java4: overlongFrame, java5: {}} {
		g := newRig(t, translate.BrokerCodes, balanced)
		c := g.dial()
		c.send(byJava(version, sendOf(1, "a", nil)))
		send := g.next()
		g.drain()
		g.store(send)
		c.expect(1, 0)
		rest, err := io.ReadAll(c.in)
		require.NoError(t, err)
		require.Equal(t, want, rest)
	}
}
