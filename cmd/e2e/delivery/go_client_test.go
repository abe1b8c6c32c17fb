//go:build delivery

package delivery

import (
	"context"
	"fmt"
	"strings"

	"github.com/apache/rocketmq-client-go/v2"
	rmqconsumer "github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	rmqproducer "github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/apache/rocketmq-client-go/v2/rlog"
)

func init() { rlog.SetLogLevel("fatal") }

// goLibrary is the official Go client. Beside the name server and the group, its clients are given
// only an instance name, without which all in this process would share one client id.
type goLibrary struct{}

func (goLibrary) name() string { return "go" }

func (goLibrary) startProducer(nameServer string) (producer, error) {
	client, err := rocketmq.NewProducer(
		rmqproducer.WithNsResolver(primitive.NewPassthroughResolver([]string{nameServer})),
		rmqproducer.WithInstanceName(unique("producer")))
	if err != nil {
		return nil, err
	}
	return goProducer{client}, client.Start()
}

type goProducer struct{ client rocketmq.Producer }

func (p goProducer) send(topic, tag, body string) (Position, error) {
	sent, err := p.client.SendSync(context.Background(), primitive.NewMessage(topic, []byte(body)).WithTag(tag))
	if err != nil {
		return Position{}, err
	}
	if sent.Status != primitive.SendOK {
		return Position{}, fmt.Errorf("the status is not SEND_OK: %v", sent)
	}
	queue := sent.MessageQueue
	return Position{Broker: queue.BrokerName, Topic: topic, Queue: int32(queue.QueueId), Offset: sent.QueueOffset, OffsetID: sent.OffsetMsgID}, nil
}

func (p goProducer) stop() error { return p.client.Shutdown() }

func (goLibrary) startConsumer(nameServer string, wants Subscription, record func(Delivery)) (consumer, error) {
	client, err := rocketmq.NewPushConsumer(
		rmqconsumer.WithNsResolver(primitive.NewPassthroughResolver([]string{nameServer})),
		rmqconsumer.WithInstance(unique("consumer")),
		rmqconsumer.WithGroupName(wants.Group))
	if err != nil {
		return nil, err
	}
	handle := func(ctx context.Context, batch ...*primitive.MessageExt) (rmqconsumer.ConsumeResult, error) {
		message := batch[0] // a batch is one message by default
		id, _, _ := strings.Cut(string(message.Body), " ")
		call, _ := primitive.GetConcurrentlyCtx(ctx)
		at := Position{Broker: call.MQ.BrokerName, Queue: int32(call.MQ.QueueId), Offset: message.QueueOffset, OffsetID: message.OffsetMsgId}
		delivery := newDelivery(id, wants, int(message.ReconsumeTimes), at)
		record(delivery)
		if delivery.Failed {
			return rmqconsumer.ConsumeRetryLater, nil
		}
		return rmqconsumer.ConsumeSuccess, nil
	}
	selector := rmqconsumer.MessageSelector{Type: rmqconsumer.TAG, Expression: tagExpression(wants)}
	if err := client.Subscribe(wants.Topic, selector, handle); err != nil {
		return nil, err
	}
	return goConsumer{client}, client.Start()
}

type goConsumer struct{ client rocketmq.PushConsumer }

func (c goConsumer) suspend() error {
	c.client.Suspend()
	return nil
}

func (c goConsumer) resume() error {
	c.client.Resume()
	return nil
}

func (c goConsumer) stop() error { return c.client.Shutdown() }
