//go:build !race

package security

import (
	"testing"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

// WithTls changes a setting that all clients in a process share, so this test runs alone and puts it back.
func TestAccessBindsTheGoClientOverTLS(t *testing.T) {
	t.Cleanup(func() { NewProducer(t, SharedServer, producer.WithTls(false)) })
	authority := issue(t, nil, "authority")
	server, _ := startWithAccounts(t, append(issue(t, authority, "node").on("server", authority), "messageDelayLevel=0s")...)
	shop := primitive.Credentials{AccessKey: shopKey, SecretKey: shopSecret, SecurityToken: "a token"}
	signed := []producer.Option{producer.WithCredentials(shop), producer.WithTls(true)}
	order, raise := primitive.NewMessage("orders", []byte("forged")), primitive.NewMessage("payroll", []byte("raise"))

	_, err := NewProducer(t, server).SendSync(t.Context(), order)
	assert.ErrorContains(t, err, "no access key")
	_, err = NewProducer(t, server, producer.WithCredentials(primitive.Credentials{AccessKey: shopKey, SecretKey: operatorSecret})).SendSync(t.Context(), order)
	assert.ErrorContains(t, err, "secret key is wrong")
	p := NewProducer(t, server, signed...)
	for _, batch := range [][]*primitive.Message{{raise}, {raise, raise}} {
		_, err = p.SendSync(t.Context(), batch...)
		assert.ErrorContains(t, err, `lacks PUB on the topic "payroll"`)
	}

	Produce(t, p, "orders", "", "fails once")
	Must(p.SendSync(t.Context(), primitive.NewMessage("orders", []byte("one")), primitive.NewMessage("orders", []byte("two"))))(t)
	transactor := Must(rocketmq.NewTransactionProducer(&TransactionScript{Checks: map[string]int{}}, ProducerOptions(server, signed...)...))(t)
	require.NoError(t, transactor.Start())
	t.Cleanup(func() { assert.NoError(t, transactor.Shutdown()) })
	Must(transactor.SendMessageInTransaction(t.Context(), primitive.NewMessage("orders", []byte("commit"))))(t)

	in := &GoInbox{Handler: func(m *primitive.MessageExt) consumer.ConsumeResult {
		if string(m.Body) == "fails once" && m.ReconsumeTimes == 0 {
			return consumer.ConsumeRetryLater
		}
		return consumer.ConsumeSuccess
	}}
	in.Join(t, server, "billing", "orders", ByTags("*"), consumer.WithCredentials(shop), consumer.WithTls(true))
	in.Await(t, "first of orders", "fails once", "fails once", "one", "two", "commit")
}
