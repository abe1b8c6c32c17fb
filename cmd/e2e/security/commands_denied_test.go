package security

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

func TestConsumeExitsWhenItIsDenied(t *testing.T) {
	Parallel(t)
	server, _ := startWithAccounts(t)
	const wrong, shop = " --access-key shop-app --secret-key a-wrong-one", " --access-key " + shopKey + " --secret-key " + shopSecret
	for line, complaint := range map[string]string{
		"orders":                         "no access key",
		"orders" + wrong:                 "the secret key is wrong",
		"orders --group billing" + wrong: "the secret key is wrong",
		"absent" + wrong:                 "the secret key is wrong",
		"orders --access-key nobody-at-all --secret-key a-wrong-one": "the access key is unknown",
		"orders" + shop:                  `lacks SUB on the group "TOOLS_CONSUMER"; with no --group this command reads as TOOLS_CONSUMER`,
		"orders --group audit" + shop:    `lacks SUB on the group "audit"`,
		"absent --group audit" + shop:    `lacks SUB on the group "audit"`,
		"payroll --group billing" + shop: `lacks SUB on the topic "payroll"`,
	} {
		t.Run(line, func(t *testing.T) {
			t.Parallel()
			said := NewCommand(t, server.NameServer, strings.Fields("consume "+line)...).Fails(t)
			assert.Contains(t, said, complaint)
			assert.Equal(t, 1, strings.Count(said, "\n"), said)
		})
	}
}

func TestConsumeExitsWhenItLosesItsRight(t *testing.T) {
	Parallel(t)
	server, file := startWithAccounts(t)
	consume := NewCommand(t, server.NameServer, "consume", "orders", "--group", "billing", "--access-key", shopKey, "--secret-key", shopSecret)
	require.NoError(t, consume.Start())
	Eventually(t, func(t *assert.CollectT) { assert.Equal(t, []string{"first of orders"}, consume.Lines(t)) })
	WriteText(t, file, strings.Replace(accounts, "orders=PUB|SUB", "orders=PUB", 1))
	awaitLogged(t, server, "reloaded the accounts")
	byOperator(NewCommand(t, server.NameServer, "send", "orders", "second")).Succeeds(t)
	require.EqualError(t, consume.Wait(), "exit status 1")
	assert.Contains(t, consume.ErrorOutput(t), `lacks SUB on the topic "orders"`)
}

func TestCommandsThatLookForAMasterSayThatTheyAreDenied(t *testing.T) {
	Parallel(t)
	server, _ := startWithAccounts(t)
	for _, line := range []string{"cluster status", "cluster transfer broker-a n1", "cluster promote broker-a -y", "backup " + t.TempDir() + "/new"} {
		command := NewCommand(t, server.NameServer, strings.Fields(line)...).With("TROUPE_ACCESS_KEY="+shopKey, "TROUPE_SECRET_KEY="+shopSecret)
		assert.Contains(t, command.Fails(t), "needs an admin", line)
	}
}
