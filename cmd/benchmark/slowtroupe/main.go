//go:build linux

// Slowtroupe is a Troupe node on a disk whose syncs take longer, which the troupe command cannot
// be handed. The benchmark starts it as it does that command, and kills it.
//
//	slowtroupe start --data DIR --set KEY=VALUE --set syncDelay=5ms
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"os"
	"runtime"
	"strings"
	"time"

	"github.com/troupemq/troupe/cluster/config"
	"github.com/troupemq/troupe/cluster/node"
	"github.com/troupemq/troupe/cmd/benchmark/internal/slowsync"
	"github.com/troupemq/troupe/storage/vfs"
)

// heapFloorBytes is what the troupe command keeps live, so that it collects garbage less often.
const heapFloorBytes = 24 << 20

func main() {
	if len(os.Args) < 2 || os.Args[1] != "start" {
		log.Fatal("usage: slowtroupe start --data DIR --set KEY=VALUE --set syncDelay=5ms")
	}
	var sources config.Sources
	var disk slowDisk
	flags := flag.NewFlagSet("start", flag.ExitOnError)
	flags.StringVar(&sources.DataDir, "data", "", "data folder")
	flags.Func("set", "a setting of Troupe's, or syncDelay, as KEY=VALUE", func(setting string) (err error) {
		if delay, found := strings.CutPrefix(setting, "syncDelay="); found {
			disk.delay, err = time.ParseDuration(delay)
		} else {
			sources.Set = append(sources.Set, setting)
		}
		return err
	})
	_ = flags.Parse(os.Args[2:]) // exits if it fails
	if err := start(sources, disk); err != nil {
		log.Fatal(err)
	}
	defer runtime.KeepAlive(make([]byte, heapFloorBytes))
	fmt.Println("Troupe is ready.")
	select {}
}

func start(sources config.Sources, disk slowDisk) error {
	settings, _, err := config.Load(sources)
	if err != nil {
		return err
	}
	env, err := node.RealEnv(&settings, slog.Default())
	if err != nil {
		return err
	}
	env.Disk = disk
	_, err = node.Start(context.Background(), settings, env)
	return err
}

// slowDisk is the real file system, with a delay after each sync of a file or a folder.
type slowDisk struct {
	vfs.OS
	delay time.Duration
}

func (d slowDisk) Open(path string, create bool) (vfs.File, error) {
	file, err := d.OS.Open(path, create)
	if err != nil {
		return nil, err
	}
	return slowFile{file, d.delay}, nil
}

func (d slowDisk) SyncDir(dir string) error {
	defer slowsync.Wait(d.delay)
	return d.OS.SyncDir(dir)
}

type slowFile struct {
	vfs.File
	delay time.Duration
}

func (f slowFile) Sync() error {
	defer slowsync.Wait(f.delay)
	return f.File.Sync()
}
