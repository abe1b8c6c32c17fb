package main

import (
	"context"
	"iter"
	"net"
	"path/filepath"
	"regexp"
	"strconv"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/troupemq/troupe/cmd/benchmark/internal/turns"
	"github.com/troupemq/troupe/cmd/internal/process"
)

const (
	natsPrefetch = 8192
	// One acknowledgement covers this many messages, much as an offset's commit does.
	natsAckEvery = 1024
)

// prepareNATS builds the version of the server that go.mod names.
func prepareNATS(_ plan, dir string, _ int) (*process.Group, error) {
	binary := filepath.Join(dir, "nats-server")
	if err := process.RunTool("go", "build", "-buildvcs=false", "-o", binary, "github.com/nats-io/nats-server/v2"); err != nil {
		return nil, err
	}
	server, err := process.NewServer(dir)
	if err != nil {
		return nil, err
	}
	host, port, _ := net.SplitHostPort(server.Broker)
	server.Add(regexp.MustCompile(`Server is ready`), binary,
		"--addr", host, "--port", port, "--jetstream", "--store_dir", dir, "--log", "/dev/stdout")
	return turns.Lone(server, nil)
}

// jetStream drives NATS through nats.go. A topic is one stream in files, with a subject for each queue.
type jetStream struct{ address string }

func driveNATS(s *turns.Server) driver { return jetStream{s.NameServer.Broker} }

func (j jetStream) connect(options ...jetstream.JetStreamOpt) (jetstream.JetStream, error) {
	conn, err := nats.Connect(j.address)
	if err != nil {
		return nil, err
	}
	js, err := jetstream.New(conn, options...)
	if err != nil {
		conn.Close()
	}
	return js, err
}

func subjectsOf(topic string) (subjects []string) {
	for queue := range queues {
		subjects = append(subjects, topic+"."+strconv.Itoa(queue))
	}
	return subjects
}

func (j jetStream) create(ctx context.Context, topic string) error {
	js, err := j.connect()
	if err != nil {
		return err
	}
	defer js.Conn().Close()
	_, err = js.CreateStream(ctx, jetstream.StreamConfig{Name: topic, Subjects: subjectsOf(topic), Storage: jetstream.FileStorage})
	return err
}

func (j jetStream) produce(ctx context.Context, topic string, window int, bodies iter.Seq[[]byte]) error {
	js, err := j.connect(jetstream.WithPublishAsyncMaxPending(window + 1)) // only the pipeline holds sends back
	if err != nil {
		return err
	}
	defer js.Conn().Close()
	subjects, sent := subjectsOf(topic), 0
	return pipeline(window, bodies, func(body []byte) (jetstream.PubAckFuture, error) {
		sent++
		return js.PublishAsync(subjects[sent%queues], body)
	}, func(ack jetstream.PubAckFuture) error {
		select {
		case <-ack.Ok():
			return nil
		case err := <-ack.Err():
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	})
}

func (j jetStream) consume(ctx context.Context, topic, group string, handle func([]byte)) error {
	js, err := j.connect()
	if err != nil {
		return err
	}
	defer js.Conn().Close()
	consumer, err := js.CreateConsumer(ctx, topic, jetstream.ConsumerConfig{Durable: group, AckPolicy: jetstream.AckAllPolicy, MaxAckPending: -1})
	if err != nil {
		return err
	}
	var handled int
	var ackErr error
	consuming, err := consumer.Consume(func(m jetstream.Msg) {
		handle(m.Data())
		handled++
		if handled%natsAckEvery == 0 && ackErr == nil {
			ackErr = m.Ack()
		}
	}, jetstream.PullMaxMessages(natsPrefetch))
	if err != nil {
		return err
	}
	<-ctx.Done()
	closed := consuming.Closed()
	consuming.Stop()
	<-closed
	return ackErr
}
