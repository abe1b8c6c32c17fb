//go:build linux

package main

import (
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/troupemq/troupe/cluster/config"
	"github.com/troupemq/troupe/cluster/node"
	"github.com/troupemq/troupe/cmd/internal/rmqclient"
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

func groupCommit(ctx context.Context, b *bench) (table, error) {
	t := table{title: "Time added to each fsync, with SYNC_FLUSH and 4 connections × 64 in flight"}
	for _, delay := range []time.Duration{500 * time.Microsecond, 5 * time.Millisecond} {
		c := column{heading: delay.String()}
		if err := b.withFolder(func(dir string) error { return measureCommits(ctx, b, &slowDisk{delay: delay}, dir, &c) }); err != nil {
			return t, err
		}
		t.columns = append(t.columns, c)
	}
	return t, nil
}

// measureCommits serves a broker from this process, since only here can it be handed a file system.
func measureCommits(ctx context.Context, b *bench, disk *slowDisk, dir string, c *column) (err error) {
	settings, _, err := config.Load(config.Sources{DataDir: dir, FreePorts: true, Set: []string{"flushDiskType=SYNC_FLUSH", "httpEnable=false"}})
	if err != nil {
		return err
	}
	env, err := node.RealEnv(&settings, slog.New(slog.DiscardHandler))
	if err != nil {
		return err
	}
	env.Disk = disk
	n, err := node.Start(ctx, settings, env)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, n.Close()) }()
	broker := n.Settings.BrokerAddress()
	queues, err := createQueues(ctx, broker, "commit", logQueues)
	if err != nil {
		return err
	}
	disk.logSyncs.Store(0)
	sent, err := rmqclient.Load{Broker: broker, Queues: queues, Connections: connections, InFlight: inFlight, Duration: b.lasting(3 * time.Second)}.Send(ctx)
	syncs := disk.logSyncs.Load()
	if err != nil || sent.Messages == 0 || syncs == 0 {
		return errors.Join(errors.New("the sends were not synced"), err, sent.Refusal)
	}
	c.number("messages an fsync", "%.0f", float64(sent.Messages)/float64(syncs), "1× or more")
	c.number("sends a second", "%.0f", float64(sent.Messages)/sent.Elapsed.Seconds(), "0.1× or more")
	c.time("send, p99", percentile(sent.Latencies, 99), proportional)
	return audit(broker, queues, sent.Acks)
}
