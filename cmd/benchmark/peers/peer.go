package main

import (
	"context"
	"iter"

	"github.com/troupemq/troupe/cmd/benchmark/internal/table"
	"github.com/troupemq/troupe/cmd/benchmark/internal/turns"
	"github.com/troupemq/troupe/cmd/internal/process"
)

const (
	// queues is how many queues, partitions or subjects a topic has.
	queues = 16
	// groupNodes is how many nodes a replicated server has.
	groupNodes = 3
)

// peer is a server to measure, with the way in which its client is used.
type peer struct {
	name, title string
	role        table.Role
	nodes       int
	jvm         bool // it needs a long warm-up
	// prepare builds or fetches the server, which keeps all its files under dir.
	prepare func(p plan, dir string, nodes int) (*process.Group, error)
	drive   func(*turns.Server) driver
}

func (p peer) String() string { return p.name }

var peers = []peer{
	{name: "troupe", title: "Troupe", nodes: 1, prepare: prepareTroupe("ASYNC_FLUSH"), drive: driveTroupe},
	{name: "troupe-each", title: "Troupe, one by one", nodes: 1, prepare: prepareTroupe("ASYNC_FLUSH"), drive: driveTroupeEach},
	{name: "troupe-sync", title: "Troupe, SYNC_FLUSH", nodes: 1, prepare: prepareTroupe("SYNC_FLUSH"), drive: driveTroupe},
	{name: "nats", title: "NATS JetStream", role: table.Rival, nodes: 1, prepare: prepareNATS, drive: driveNATS},
	{name: "kafka", title: "Kafka " + kafkaVersion, role: table.Rival, nodes: 1, jvm: true, prepare: prepareKafka, drive: driveKafka},
	{name: "troupe-group", title: "Troupe", nodes: groupNodes, prepare: prepareTroupe("SYNC_FLUSH"), drive: driveTroupe},
	{name: "kafka-group", title: "Kafka " + kafkaVersion, role: table.Rival, nodes: groupNodes, jvm: true, prepare: prepareKafka, drive: driveKafka},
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
