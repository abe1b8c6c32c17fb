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
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupemq/troupe/cmd/internal/process"
	"github.com/troupemq/troupe/messages/rpc"
)

const kafkaVersion = "4.4.0"

//go:embed pom.xml
var kafkaPOM []byte

// kafkaSettings make one node both broker and controller. They take the two addresses and the data folder.
const kafkaSettings = `process.roles=broker,controller
node.id=1
listeners=PLAINTEXT://%[1]s,CONTROLLER://%[2]s
advertised.listeners=PLAINTEXT://%[1]s,CONTROLLER://%[2]s
controller.listener.names=CONTROLLER
controller.quorum.voters=1@%[2]s
log.dirs=%[3]s
offsets.topic.replication.factor=1
group.initial.rebalance.delay.ms=0
`

func prepareKafka(dir string) (*process.Server, error) {
	pom, settings := filepath.Join(dir, "pom.xml"), filepath.Join(dir, "server.properties")
	if err := os.WriteFile(pom, kafkaPOM, 0o644); err != nil {
		return nil, err
	}
	classPath, err := process.FetchJars(pom, "kafka.version="+kafkaVersion)
	if err != nil {
		return nil, err
	}
	server, err := process.NewServer(dir)
	if err != nil {
		return nil, err
	}
	err = os.WriteFile(settings, fmt.Appendf(nil, kafkaSettings, server.Broker, server.Replica, filepath.Join(dir, "data")), 0o644)
	if err == nil {
		err = process.RunTool("java", "-cp", classPath, "kafka.tools.StorageTool", "format", "--cluster-id", "troupe-benchmark-peers", "--config", settings)
	}
	if err != nil {
		return nil, err
	}
	// The heap and the collector are as Kafka's own start script sets them.
	server.Add(regexp.MustCompile(`Kafka Server started`), "java", "-Xms1g", "-Xmx1g",
		"-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20", "-XX:InitiatingHeapOccupancyPercent=35", "-XX:MaxInlineLevel=15",
		"-Dorg.slf4j.simpleLogger.logFile=System.out", "-cp", classPath, "kafka.Kafka", settings)
	return server, nil
}

// kafka drives Kafka through franz-go.
type kafka struct{ address string }

func (k kafka) create(ctx context.Context, topic string) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(k.address))
	if err != nil {
		return err
	}
	defer client.Close()
	request := kmsg.NewPtrCreateTopicsRequest()
	request.Topics = []kmsg.CreateTopicsRequestTopic{{Topic: topic, NumPartitions: queues, ReplicationFactor: 1}}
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
	client, err := kgo.NewClient(kgo.SeedBrokers(k.address), kgo.DefaultProduceTopic(topic),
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
