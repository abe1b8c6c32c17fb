package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"time"

	"github.com/troupemq/troupe/cmd/benchmark/internal/table"
	"github.com/troupemq/troupe/cmd/benchmark/internal/turns"
	"github.com/troupemq/troupe/cmd/internal/process"
)

// setup is how the servers of a workload are started. Workloads with the same setup share them.
type setup struct {
	syncFlush bool
	syncDelay time.Duration // added to each fsync
	voting    bool          // a group of three
	grpc      bool          // with the gRPC API
}

// flushSetting is given to every broker, since their defaults differ.
func (s setup) flushSetting() string {
	if s.syncFlush {
		return "flushDiskType=SYNC_FLUSH"
	}
	return "flushDiskType=ASYNC_FLUSH"
}

// contender is a server to measure.
type contender struct {
	name, title string
	role        table.Role
	jvm         bool // it needs a long warm-up
	takes       func(workload) bool
	// prepare builds or fetches the server, with default settings but for flushDiskType.
	prepare func(p plan, dir string, s setup) (*process.Group, error)
	// newLedger makes the queues of a workload, and what checks the sends to them.
	newLedger func(server *turns.Server, broker string, w workload) (*ledger, error)
}

func (c contender) String() string { return c.name }

var contenders = []contender{
	{
		name: "troupe", title: "Troupe", role: table.Subject,
		takes: func(workload) bool { return true }, prepare: prepareTroupe, newLedger: brokerLedger,
	},
	{
		name: "rocketmq", title: "RocketMQ " + process.RocketMQVersion, role: table.Rival, jvm: true,
		takes: func(w workload) bool { return w.syncDelay == 0 }, prepare: prepareRocketMQ, newLedger: brokerLedger,
	},
	{
		name: "floor", title: "The floor", role: table.Limit,
		takes: func(w workload) bool { return w.onFloor }, prepare: prepareFloor, newLedger: floorLedger,
	},
}

func prepareTroupe(p plan, dir string, s setup) (*process.Group, error) {
	program, settings := "cmd/troupe", []string{s.flushSetting()}
	if p.profiles != "" {
		settings = append(settings, "profilingEnable=true")
	}
	if s.syncDelay > 0 {
		program, settings = "cmd/benchmark/slowtroupe", append(settings, fmt.Sprint("syncDelay=", s.syncDelay))
	}
	binary, err := build(p, program)
	if err != nil {
		return nil, err
	}
	if s.voting {
		return process.TroupeGroup(binary, dir, settings...)
	}
	return turns.Lone(process.Troupe(binary, dir, settings...))
}

func prepareRocketMQ(p plan, dir string, s setup) (*process.Group, error) {
	fetch, lone := p.classPath, process.RocketMQ
	if s.grpc {
		fetch, lone = p.proxyClassPath, process.RocketMQProxy
	}
	classPath, err := fetch()
	if err != nil {
		return nil, err
	}
	if s.voting {
		return process.RocketMQGroup(classPath, dir, p.heapMiB, s.flushSetting())
	}
	return turns.Lone(lone(classPath, dir, p.heapMiB, s.flushSetting()))
}

func prepareFloor(p plan, dir string, s setup) (*process.Group, error) {
	binary, err := build(p, "cmd/benchmark/floor")
	if err != nil {
		return nil, err
	}
	server, err := process.NewServer(dir)
	if err != nil {
		return nil, err
	}
	server.Add(regexp.MustCompile(`The floor is ready`), binary, "-listen", server.Broker, "-file", floorFile(server),
		fmt.Sprint("-sync=", s.syncFlush), fmt.Sprint("-sync-delay=", s.syncDelay))
	return turns.Lone(server, os.MkdirAll(dir, 0o755))
}

func floorFile(floor *process.Server) string { return filepath.Join(floor.Dir, "frames") }

// build compiles one of this module's programs, the first time that it is needed.
func build(p plan, program string) (binary string, err error) {
	binary = filepath.Join(p.dir, filepath.Base(program))
	if _, err := os.Stat(binary); err == nil {
		return binary, nil
	}
	return binary, process.RunTool("go", "build", "-buildvcs=false", "-o", binary, "github.com/troupemq/troupe/"+program)
}
