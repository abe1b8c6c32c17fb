package main

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupemq/troupe/cmd/benchmark/internal/turns"
	"github.com/troupemq/troupe/cmd/internal/process"
	"github.com/troupemq/troupe/messages/rpc"
)

const kafkaVersion = "4.4.0"

//go:embed pom.xml
var kafkaPOM []byte

// kafkaSettings make a node both broker and controller. They take its id, its two addresses, all
// controllers, its data folder, the number of nodes and a majority of them. The time-outs
// outlast the time for which a node is frozen.
const kafkaSettings = `process.roles=broker,controller
node.id=%[1]d
listeners=PLAINTEXT://%[2]s,CONTROLLER://%[3]s
advertised.listeners=PLAINTEXT://%[2]s,CONTROLLER://%[3]s
controller.listener.names=CONTROLLER
controller.quorum.voters=%[4]s
log.dirs=%[5]s
offsets.topic.replication.factor=%[6]d
min.insync.replicas=%[7]d
group.initial.rebalance.delay.ms=0
broker.session.timeout.ms=600000
controller.quorum.fetch.timeout.ms=60000
`

func prepareKafka(_ plan, dir string, nodes int) (*process.Group, error) {
	pom := filepath.Join(dir, "pom.xml")
	if err := os.WriteFile(pom, kafkaPOM, 0o644); err != nil {
		return nil, err
	}
	classPath, err := process.FetchJars(pom, "kafka.version="+kafkaVersion)
	if err != nil {
		return nil, err
	}
	servers, voters := make([]*process.Server, nodes), make([]string, nodes)
	for id := range servers {
		servers[id], err = process.NewServer(filepath.Join(dir, fmt.Sprint("node-", id)))
		if err != nil {
			return nil, err
		}
		voters[id] = fmt.Sprint(id, "@", servers[id].Replica)
	}
	for id, s := range servers {
		settings := fmt.Appendf(nil, kafkaSettings, id, s.Broker, s.Replica, strings.Join(voters, ","), s.Dir, nodes, nodes/2+1)
		if err := addKafka(s, classPath, settings); err != nil {
			return nil, err
		}
	}
	if nodes == 1 {
		return turns.Lone(servers[0], nil)
	}
	// Kafka has no name server, so that one has no process.
	return &process.Group{NameServer: new(process.Server), Members: servers}, nil
}

// addKafka formats a node's folder, and gives the server its process.
func addKafka(server *process.Server, classPath string, settings []byte) error {
	file := server.Dir + ".properties"
	if err := os.WriteFile(file, settings, 0o644); err != nil {
		return err
	}
	// The heap and the collector are as Kafka's own start script sets them.
	server.Add(regexp.MustCompile(`Kafka Server started`), "java", "-Xms1g", "-Xmx1g",
		"-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20", "-XX:InitiatingHeapOccupancyPercent=35", "-XX:MaxInlineLevel=15",
		"-Dorg.slf4j.simpleLogger.logFile=System.out", "-cp", classPath, "kafka.Kafka", file)
	return process.RunTool("java", "-XX:TieredStopAtLevel=1", "-cp", classPath,
		"kafka.tools.StorageTool", "format", "--cluster-id", "troupe-benchmark-peers", "--config", file)
}

// kafka drives Kafka through franz-go. Every node has a replica of each partition.
type kafka struct {
	address string
	nodes   int
}

func driveKafka(s *turns.Server) driver {
	brokers := s.Brokers()
	return kafka{brokers[0].Broker, len(brokers)}
}

func (k kafka) create(ctx context.Context, topic string) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(k.address))
	if err != nil {
		return err
	}
	defer client.Close()
	request := kmsg.NewPtrCreateTopicsRequest()
	request.Topics = []kmsg.CreateTopicsRequestTopic{{Topic: topic, NumPartitions: queues, ReplicationFactor: int16(k.nodes)}}
	response, err := request.RequestWith(ctx, client)
	if err != nil {
		return err
	}
	if err := kerr.ErrorForCode(response.Topics[0].ErrorCode); err != nil {
		return err
	}
	// The broker opens the partitions after it has answered. A producer that came sooner would back off on the clock.
	rpc.Sleep(ctx, time.Second)
	return ctx.Err()
}

func (k kafka) produce(ctx context.Context, topic string, window int, bodies iter.Seq[[]byte]) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(k.address), kgo.DefaultProduceTopic(topic), kgo.RequiredAcks(kgo.AllISRAcks()),
		kgo.MaxBufferedRecords(window), kgo.ProducerBatchCompression(kgo.NoCompression()))
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	answered := func(_ *kgo.Record, err error) {
		if err != nil {
			fail(err)
		}
	}
	for body := range bodies {
		client.Produce(ctx, kgo.SliceRecord(body), answered)
	}
	err = client.Flush(ctx)
	return errors.Join(context.Cause(ctx), err)
}

func (k kafka) consume(ctx context.Context, topic, group string, handle func([]byte)) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(k.address), kgo.ConsumeTopics(topic), kgo.ConsumerGroup(group))
	if err != nil {
		return err
	}
	defer client.Close()
	for {
		fetches := client.PollFetches(ctx)
		if ctx.Err() != nil {
			return nil
		}
		if err := fetches.Err(); err != nil {
			return err
		}
		fetches.EachRecord(func(r *kgo.Record) { handle(r.Value) })
	}
}
