//go:build delivery && failover

package delivery

import (
	"context"
	"errors"
	"log/slog"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/troupemq/troupe/actors/client"
)

// sdkLibrary is Troupe's own client, which runs beside RocketMQ's through a failover.
type sdkLibrary struct{}

var quiet = client.WithLogger(slog.New(slog.DiscardHandler))

func (sdkLibrary) name() string { return "sdk" }

func (sdkLibrary) startProducer(nameServer string) (producer, error) {
	mq, err := client.Dial(context.Background(), nameServer, quiet)
	return sdkProducer{mq}, err
}

type sdkProducer struct{ mq *client.Client }

func (p sdkProducer) send(topic, tag, body string) (Position, error) {
	receipt, err := p.mq.Send(context.Background(), client.Message{Topic: topic, Tag: tag, Body: []byte(body)})
	return Position{Broker: receipt.Queue.Broker, Topic: topic, Queue: int32(receipt.Queue.ID), Offset: receipt.Offset}, err
}

func (p sdkProducer) stop() error { return p.mq.Close() }

func (sdkLibrary) startConsumer(nameServer string, wants Subscription, record func(Delivery)) (consumer, error) {
	mq, err := client.Dial(context.Background(), nameServer, quiet)
	if err != nil {
		return nil, err
	}
	handle := func(_ context.Context, d *client.Delivery) error {
		id, _, _ := strings.Cut(string(d.Body), " ")
		record(newDelivery(id, wants, d.Retries, Position{Broker: d.Queue.Broker, Queue: int32(d.Queue.ID), Offset: d.Offset, OffsetID: d.OffsetID()}))
		return nil
	}
	c := &sdkConsumer{mq: mq}
	c.running.Go(func() error {
		return mq.Consume(context.Background(), wants.Group, wants.Topic, handle, client.Tags(tagExpression(wants)), client.FromFirst())
	})
	return c, nil
}

type sdkConsumer struct {
	mq      *client.Client
	running errgroup.Group
}

func (*sdkConsumer) suspend() error { return errors.ErrUnsupported }
func (*sdkConsumer) resume() error  { return errors.ErrUnsupported }
func (c *sdkConsumer) stop() error  { return errors.Join(c.mq.Close(), c.running.Wait()) }
