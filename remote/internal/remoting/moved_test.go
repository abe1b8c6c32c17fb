package remoting

import (
	"syscall"
	"testing"
	"time"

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

func TestBehindALoadBalancerJavasConnectionIsResetAfterItsLastReply(t *testing.T) {
	g := newRig(t, translate.BrokerCodes, balanced)
	c := g.dial()
	c.send(byJava(java4, sendOf(1, "a", nil)))
	send := g.next()
	g.drain()
	time.Sleep(partingPause / 10) // so that the reply is most likely among those that are held
	g.store(send)
	c.expect(1, 0)
	_, err := c.in.ReadByte()
	require.ErrorIs(t, err, syscall.ECONNRESET)
}
