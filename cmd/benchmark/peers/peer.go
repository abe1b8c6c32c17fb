package main

import (
	"context"
	"iter"

	"github.com/troupemq/troupe/cmd/internal/process"
)

// queues is how many queues, partitions or subjects a topic has.
const queues = 16

// peer is a server to measure.
type peer struct {
	name, title string
	// prepare builds or fetches the server, which keeps all its files under dir.
	prepare func(dir string) (*process.Server, error)
	drive   func(*process.Server) driver
}

func (p peer) String() string { return p.name }

var peers = []peer{
	{"troupe", "Troupe", prepareTroupe, func(s *process.Server) driver { return troupe{s} }},
	{"nats", "NATS JetStream", prepareNATS, func(s *process.Server) driver { return jetStream{s.Broker} }},
	{"kafka", "Kafka " + kafkaVersion, prepareKafka, func(s *process.Server) driver { return kafka{s.Broker} }},
}

// driver uses a running server through its own client. Each call has a new connection.
type driver interface {
	// create returns when the topic takes messages.
	create(ctx context.Context, topic string) error
	// produce keeps up to window messages in flight, and returns nil once all are acknowledged.
	produce(ctx context.Context, topic string, window int, bodies iter.Seq[[]byte]) error
	// consume reads from the start, in a group whose progress the server keeps, until ctx ends.
	consume(ctx context.Context, topic, group string, handle func(body []byte)) error
}

// pipeline starts a send for each body, and waits for the oldest whenever window are under way.
func pipeline[P any](window int, bodies iter.Seq[[]byte], start func([]byte) (P, error), await func(P) error) error {
	pending := make(chan P, window)
	for body := range bodies {
		if len(pending) == window {
			if err := await(<-pending); err != nil {
				return err
			}
		}
		send, err := start(body)
		if err != nil {
			return err
		}
		pending <- send
	}
	close(pending)
	for send := range pending {
		if err := await(send); err != nil {
			return err
		}
	}
	return nil
}
