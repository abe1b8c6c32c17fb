package remoting

import (
	"log/slog"
	"maps"
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/remote/internal/access"
	"github.com/troupemq/troupe/remote/internal/remoting/translate"
)

func TestEveryCodeHasARuleAndOnlyRoutesAreOpen(t *testing.T) {
	guard := &access.Guard{Log: slog.New(slog.DiscardHandler)}
	guard.Use(new(access.Accounts))
	var open []int32
	codes := maps.Clone(translate.BrokerCodes)
	maps.Copy(codes, translate.RegistryCodes)
	require.Len(t, codes, len(translate.BrokerCodes)+len(translate.RegistryCodes))
	for code, row := range codes {
		c := newConnection(New(Config{Guard: guard}), new(net.TCPConn))
		if row.ReadSend != nil {
			assert.NotNil(t, c.signing.Caller.CheckPublish("orders"))
			continue
		}
		asked := row.Decode(&c.request).ProtoReflect().New().Interface()
		refusedToANode := guard.Node(c.peer.Addr()).Check(asked)
		assert.NotEqual(t, messages.Error_NO_PERMISSION, refusedToANode.GetCode(), "code %d is %T, which access/rules.go lacks", code, asked)
		if _, refusal := c.authorize(asked); refusal == nil {
			open = append(open, code)
		}
	}
	assert.ElementsMatch(t, translate.OpenCodes, open)
}

func TestAnAnonymousRegistrationIsRefusedBeforeItIsUnpacked(t *testing.T) {
	guard := &access.Guard{Log: slog.New(slog.DiscardHandler)}
	guard.Use(new(access.Accounts))
	c, row := newConnection(New(Config{Guard: guard}), new(net.TCPConn)), translate.RegistryCodes[103]
	row.Decode = func(*translate.Request) proto.Message { panic("it was unpacked") }
	assert.NotPanics(t, func() { assert.NotNil(t, c.dispatch(row)) })
}

func TestASendThatAccessControlCopiesTakesTheCreditOfItsBuffer(t *testing.T) {
	accounts, guard := new(access.Accounts), &access.Guard{Log: slog.New(slog.DiscardHandler)}
	require.NoError(t, accounts.Add("plain_acl.yml", []byte("globalWhiteRemoteAddresses: [127.0.0.1]")))
	guard.Use(accounts)
	g := newRig(t, translate.BrokerCodes, func(c *Config) { c.Guard = guard })
	g.dial().send(sendOf(0, strings.Repeat("x", 2500), fields{"i": messages.PropertyReplyTo + "\x01client"}))
	a := g.next()
	require.Contains(t, string(a.msg.(*messages.Send).Records), messages.AccountID(""))
	assert.EqualValues(t, 4096, g.gateway.credits.UsedBytes())
	g.store(a)
}
