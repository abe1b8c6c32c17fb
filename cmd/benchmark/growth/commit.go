//go:build linux

package main

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupemq/troupe/actors"
	"github.com/troupemq/troupe/cmd/internal/lean"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/remote"
	"github.com/troupemq/troupe/remote/link"
	"github.com/troupemq/troupe/storage"
	"github.com/troupemq/troupe/storage/vfs"
)

// slowDisk is the real file system, on which syncing a file takes longer.
type slowDisk struct {
	vfs.OS
	delay    time.Duration
	logSyncs atomic.Int64
}

type slowFile struct {
	vfs.File
	disk  *slowDisk
	isLog bool
}

func (d *slowDisk) Open(path string, create bool) (vfs.File, error) {
	file, err := d.OS.Open(path, create)
	if err != nil {
		return nil, err
	}
	return slowFile{file, d, filepath.Base(filepath.Dir(path)) == "commitlog"}, nil
}

func (f slowFile) Sync() error {
	if f.isLog {
		f.disk.logSyncs.Add(1)
	}
	err := f.File.Sync()
	time.Sleep(f.disk.delay)
	return err
}

func groupCommit(ctx context.Context, l *lab) (table, error) {
	t := table{title: "Time added to each fsync, with SYNC_FLUSH and 4 connections × 64 in flight"}
	for _, delay := range []time.Duration{500 * time.Microsecond, 5 * time.Millisecond} {
		disk, c := &slowDisk{delay: delay}, column{heading: delay.String()}
		err := l.withFolder(func(dir string) error {
			return withBroker(ctx, disk, dir, func(broker string) error {
				queues, err := createQueues(ctx, broker, "commit", logQueues)
				if err != nil {
					return err
				}
				disk.logSyncs.Store(0)
				sent, err := lean.Load{Broker: broker, Queues: queues, Connections: connections, InFlight: inFlight, Duration: l.lasting(3 * time.Second)}.Send(ctx)
				syncs := disk.logSyncs.Load()
				if err != nil || sent.Messages == 0 || syncs == 0 {
					return errors.Join(errors.New("the sends were not synced"), err, sent.Refusal)
				}
				c.number("messages an fsync", "%.0f", float64(sent.Messages)/float64(syncs), "1× or more")
				c.number("sends a second", "%.0f", float64(sent.Messages)/sent.Elapsed.Seconds(), "0.1× or more")
				c.time("send, p99", percentile(sent.Latencies, 99), proportional)
				return audit(broker, queues, sent.Acks)
			})
		})
		if err != nil {
			return t, err
		}
		t.columns = append(t.columns, c)
	}
	return t, nil
}

// withBroker serves a broker from this process, since only here can it be handed a file system.
func withBroker(ctx context.Context, disk vfs.FS, dir string, use func(address string) error) error {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	defer listener.Close()
	folder, err := storage.Claim(disk, dir)
	if err != nil {
		return err
	}
	system, log, address := actors.NewSystem(), slog.New(slog.DiscardHandler), listener.Addr().(*net.TCPAddr).AddrPort()
	defer system.Shutdown()
	broker, err := actors.StartBroker(ctx, system, actors.BrokerConfig{Folder: folder, Now: time.Now, Log: log, MemoryBytes: 1 << 30,
		Settings: actors.BrokerSettings{ClusterName: "DefaultCluster", Name: "broker-a", Advertise: address.Addr().Unmap(), Port: int(address.Port()),
			Permission: messages.PermRead | messages.PermWrite, SyncFlush: true, FlushInterval: 500 * time.Millisecond, SegmentBytes: 1 << 30,
			MaxMessageBytes: 4 << 20, Retention: 72 * time.Hour, DiskMaxUsedPercent: 75, CleanInterval: 10 * time.Second,
			AutoCreateGroups: true, TransactionCheckInterval: 30 * time.Second, KeyIndex: true}})
	if err != nil {
		return err
	}
	links := link.NewHub(system, log)
	defer links.Close()
	server := remote.Serve(remote.Options{System: system, Broker: broker.PID, Links: links, Log: log,
		Spawn: func(name string, producer actor.Producer) *actor.PID {
			return system.Root.SpawnPrefix(actors.Supervised(log, producer), name)
		}}, listener)
	err = use(address.String())
	stopping, cancel := context.WithTimeout(context.WithoutCancel(ctx), lean.Patience)
	defer cancel()
	server.Shutdown(stopping)
	return errors.Join(err, broker.Stop(stopping))
}
