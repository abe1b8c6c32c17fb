package security

import (
	"context"
	"errors"
	"io/fs"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/client"
	"github.com/troupemq/troupe/cmd/internal/admin"
	"github.com/troupemq/troupe/cmd/internal/rmqclient"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/remote/link"
)

func note(topic, body string) client.Message { return client.Message{Topic: topic, Body: []byte(body)} }

func stored(t *testing.T, mq *client.Client, topic string, receipt client.Receipt) (message *client.Delivery) {
	EventuallyInCluster(t, func(collect *assert.CollectT) {
		found := Must(mq.Find(t.Context(), client.Query{Topic: topic, ID: receipt.ID}))(collect)
		require.NotEmpty(collect, found)
		message = found[0]
	})
	return message
}

func TestAccessBindsTheSDK(t *testing.T) {
	Parallel(t)
	server, _ := startWithAccounts(t, "messageDelayLevel=0s")
	ctx, shop, operator := t.Context(), DialSDK(t, server.NameServer, asShop), DialSDK(t, server.NameServer, asOperator)
	for _, stranger := range []client.Option{client.WithCredentials("", ""), client.WithCredentials(shopKey, operatorSecret)} {
		_, err := DialSDK(t, server.NameServer, stranger).Send(ctx, note("orders", "forged"))
		assert.ErrorIs(t, err, client.ErrDenied)
	}

	// These travel together.
	var sends []*client.Pending
	for range 10 {
		sends = append(sends, shop.SendAsync(ctx, note("orders", "order")), shop.SendAsync(ctx, note("payroll", "raise")))
	}
	for i, send := range sends {
		if receipt, err := send.Result(); i%2 == 1 {
			assert.ErrorIs(t, err, client.ErrDenied)
		} else if assert.NoError(t, err) {
			assert.Equal(t, "order", string(Must(shop.Get(ctx, stored(t, shop, "orders", receipt).OffsetID()))(t).Body))
		}
	}
	wages := stored(t, operator, "payroll", Must(operator.Send(ctx, note("payroll", "wages")))(t))
	_, err := shop.Get(ctx, wages.OffsetID())
	assert.ErrorIs(t, err, client.ErrDenied)
	_, err = shop.Find(ctx, client.Query{Topic: "payroll", ID: wages.ID})
	assert.ErrorIs(t, err, client.ErrDenied)

	Must(shop.SendInTransaction(ctx, "checkout", note("orders", "paid"), func(context.Context, string) error { return nil }))(t)
	consuming, retried := context.WithTimeoutCause(ctx, ClusterTimeout, errors.New("the message did not come back"))
	defer retried()
	require.NoError(t, shop.Consume(consuming, "billing", "orders", func(_ context.Context, d *client.Delivery) error {
		if string(d.Body) == "paid" && d.Retries == 0 {
			return errors.New("not yet")
		} else if string(d.Body) == "paid" {
			retried()
		}
		return nil
	}, client.FromFirst()))
	assert.ErrorIs(t, context.Cause(consuming), context.Canceled)

	// Sending another's message back would copy it to where the shop can read it.
	raw := admin.DialAs(server.NameServer, link.Credentials{AccessKey: shopKey, SecretKey: shopSecret})
	defer raw.Close()
	_, logOffset, _ := messages.ParseOffsetID(wages.OffsetID())
	_, err = admin.AskBroker[*messages.Done](ctx, raw, server.Broker, &messages.SendBack{Group: "billing", LogOffset: logOffset})
	assert.ErrorContains(t, err, `lacks SUB on the topic "payroll"`)

	// Nor can the shop decide another's transaction, though it knows all that names it.
	rawOperator := admin.DialAs(server.NameServer, link.Credentials{AccessKey: operatorKey, SecretKey: operatorSecret})
	defer rawOperator.Close()
	Must(operator.SendInTransaction(ctx, "wages", note("payroll", "bonus"), func(ctx context.Context, _ string) error {
		undecided := Must(admin.AskBroker[*messages.Transactions](ctx, rawOperator, server.Broker, &messages.ListTransactions{}))(t).Transactions
		require.Len(t, undecided, 1)
		_, err := admin.AskBroker[*messages.Done](ctx, raw, server.Broker, &messages.EndTransaction{Handle: undecided[0].Handle,
			Stamp: undecided[0].TimeMs, ProducerGroup: undecided[0].ProducerGroup, Outcome: messages.EndTransaction_ROLLBACK})
		assert.ErrorContains(t, err, `lacks PUB on the topic "payroll"`)
		return nil
	}))(t)
	_, err = admin.AskBroker[*messages.Pulled](ctx, raw, server.Broker, &messages.Pull{Group: "billing", Topic: "payroll"})
	assert.ErrorContains(t, err, `lacks SUB on the topic "payroll"`)
	_, err = admin.AskBroker[*messages.Fetched](ctx, raw, server.Broker, &messages.CopyLog{})
	assert.ErrorContains(t, err, "needs an admin")
}

func TestAccessFollowsItsFile(t *testing.T) {
	Parallel(t)
	server, file := startWithAccounts(t)
	shop, renewed := DialSDK(t, server.NameServer, asShop), DialSDK(t, server.NameServer, client.WithCredentials(shopKey, "a-new-secret"))
	send := func(mq *client.Client) error {
		_, err := mq.Send(t.Context(), note("orders", "order"))
		return err
	}
	require.NoError(t, send(shop))
	require.ErrorIs(t, send(renewed), client.ErrDenied)

	WriteText(t, file, strings.Replace(accounts, "PUB|SUB", "ALL", 1))
	awaitLogged(t, server, "plain_acl.yml line 5")
	require.NoError(t, send(shop), "the last good accounts stay")
	assert.ErrorContains(t, NewTroupe(t, t.TempDir(), "aclEnable=true", "aclConfigFile="+file).Start(), `plain_acl.yml line 5: the rule "orders=ALL"`)

	WriteText(t, file, strings.Replace(accounts, shopSecret, "a-new-secret", 1))
	awaitLogged(t, server, "reloaded the accounts")
	assert.ErrorIs(t, send(shop), client.ErrDenied)
	assert.NoError(t, send(renewed))
}

func TestAccessBindsCommandsAndConsole(t *testing.T) {
	Parallel(t)
	server, _ := startWithAccounts(t, "profilingEnable=true", "clusterSecret="+clusterSecret)
	run := func(args ...string) *Command { return NewCommand(t, server.NameServer, args...) }
	shop := []string{"--access-key", shopKey, "--secret-key", shopSecret}
	assert.Contains(t, run("send", "orders", "order").Fails(t), "no access key")
	run(append([]string{"send", "orders", "order"}, shop...)...).Succeeds(t)
	assert.Contains(t, run(append([]string{"topic", "list"}, shop...)...).Fails(t), "needs an admin")
	assert.Contains(t, strings.Join(byOperator(run("topic", "list")).Succeeds(t), "\n"), "payroll")
	assertNoSecret(t, strings.Join(byOperator(run("send", "--help")).Succeeds(t), "\n"))

	for _, path := range []string{"/api/ListTopics", "/debug/pprof/"} {
		assert.Equal(t, http.StatusUnauthorized, visit(t, server, nil, path), path)
		assert.Equal(t, http.StatusUnauthorized, visit(t, server, nil, path, shopKey, shopSecret), path)
		assert.Equal(t, http.StatusUnauthorized, visit(t, server, nil, path, operatorKey, shopSecret), path)
		assert.Equal(t, http.StatusOK, visit(t, server, nil, path, operatorKey, operatorSecret), path)
	}
	for _, path := range []string{"/", "/metrics", "/healthz", "/readyz"} {
		assert.Equal(t, http.StatusOK, visit(t, server, nil, path), path)
	}

	const putValue, noPermission = 100, 16
	nameServer := Dial(t, server.NameServer)
	Must(nameServer.Route("orders"))(t)
	assert.EqualValues(t, noPermission, Must(nameServer.Call(putValue, rmqclient.Fields{"namespace": "n", "key": "k", "value": "v"}, nil))(t).Code)
	operator := admin.DialAs(server.NameServer, link.Credentials{AccessKey: operatorKey, SecretKey: operatorSecret})
	defer operator.Close()
	assertNoSecret(t, Must(admin.AskBroker[*messages.Settings](t.Context(), operator, server.Broker, &messages.GetSettings{}))(t).Properties)
	Must(admin.AskRegistry[*messages.Done](t.Context(), operator, &messages.PutValue{Namespace: "n", Key: "k", Value: "v"}))(t)
	_, err := admin.AskRegistry[*messages.Done](t.Context(), operator, &messages.Unregister{})
	assert.ErrorContains(t, err, "only a node")
}

func TestAccessToDataIsTheUsersAlone(t *testing.T) {
	Parallel(t)
	server := NewTroupe(t, filepath.Join(t.TempDir(), "data"))
	require.NoError(t, server.Start())
	Must(DialSDK(t, server.NameServer).Send(t.Context(), note("orders", "order")))(t)
	raw := admin.Dial(server.NameServer)
	defer raw.Close()
	Must(admin.AskRegistry[*messages.Done](t.Context(), raw, &messages.PutValue{Namespace: "n", Key: "k", Value: "v"}))(t)
	require.NoError(t, server.Stop())

	require.NotEmpty(t, Segments(t, server))
	require.FileExists(t, filepath.Join(server.Dir, "namesrv", "kvConfig.json"))
	require.NoError(t, filepath.WalkDir(server.Dir, func(path string, entry fs.DirEntry, err error) error {
		require.NoError(t, err)
		assert.Zero(t, Must(entry.Info())(t).Mode().Perm()&0o077, path)
		return nil
	}))
}
