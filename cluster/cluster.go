// Package cluster runs a Troupe node. The troupe command uses it, and so
// can a program or a test that wants a broker of its own:
//
//	node, err := cluster.Start(ctx, cluster.Config{Dir: t.TempDir(), FreePorts: true})
//	if err != nil {
//		t.Fatal(err)
//	}
//	defer node.Close()
//	// Clients use node.NameServer(), or node.GRPC() if they speak gRPC.
package cluster

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"

	"github.com/troupemq/troupe/cluster/config"
	"github.com/troupemq/troupe/cluster/node"
)

// Role says which servers a node runs.
type Role int

// The roles of a node.
const (
	Both           = Role(config.Both)
	NameServerOnly = Role(config.NameServerOnly)
	BrokerOnly     = Role(config.BrokerOnly)
)

// Config says where a node's settings come from; docs/configuration.md lists the
// keys. The zero value is a name server and a broker on RocketMQ's usual ports, on
// loopback, with their data in ./troupe-data.
type Config struct {
	Role Role
	// Dir is the data folder.
	Dir string
	// FreePorts picks unused ports instead of the usual ones, unless Set names others.
	FreePorts bool
	// NameServers are host:port addresses, separated by semicolons, for the broker to register with.
	NameServers string
	// Set holds KEY=VALUE settings, which beat Env, which beats File.
	Set []string
	// Env is read for TROUPE_* variables and NAMESRV_ADDR. Pass os.Environ() to use the process's.
	Env []string
	// File is the path of a broker.conf or namesrv.properties.
	File string
	// Log takes the node's log. The default is slog.Default().
	Log *slog.Logger
}

// Node is a running name server, broker, or both.
type Node struct{ node *node.Node }

// Start returns once the node serves clients. ctx bounds the start only.
func Start(ctx context.Context, cfg Config) (*Node, error) {
	log := cmp.Or(cfg.Log, slog.Default())
	settings, err := load(cfg, log)
	if err != nil {
		return nil, err
	}
	env, err := node.RealEnv(&settings, log)
	if err != nil {
		return nil, err
	}
	started, err := node.Start(ctx, settings, env)
	if err != nil {
		return nil, err
	}
	warnIfOpen(&settings, log)
	return &Node{started}, nil
}

func load(cfg Config, log *slog.Logger) (config.Settings, error) {
	sources := config.Sources{Role: config.Role(cfg.Role), File: cfg.File, Env: cfg.Env, DataDir: cfg.Dir, NameServers: cfg.NameServers,
		Set: cfg.Set, FreePorts: cfg.FreePorts}
	settings, warnings, err := config.Load(sources)
	for _, warning := range warnings {
		log.Warn(warning)
	}
	return settings, err
}

// NameServer is the address to give to clients. It is empty for a node without one.
func (n *Node) NameServer() string { return n.node.Settings.NameServerAddress() }

// Broker is the broker's address as routes give it. It is empty for a node without one.
func (n *Node) Broker() string { return n.node.Settings.BrokerAddress() }

// GRPC is the address to give to RocketMQ 5's gRPC clients. It is empty for a node without
// a broker, with grpcServerPort=off, or if the default port was taken.
func (n *Node) GRPC() string { return n.node.Settings.GRPCAddress() }

// Console is the URL of the web console. It is empty for a node without a name server, or with HTTP off.
func (n *Node) Console() string { return n.node.Settings.ConsoleURL() }

// Retire may come before Close, so that no client notices the stop. A member of a group hands over and fails
// /readyz. While RocketMQ's clients are connected it then passes their requests on, until 35 s after it
// last led or until ctx ends.
func (n *Node) Retire(ctx context.Context) { n.node.Retire(ctx) }

// Close leaves the routes, answers the requests in flight, syncs the store and
// ends every goroutine. Calling it again returns the same result.
func (n *Node) Close() error { return n.node.Close() }

// CheckHealth asks the node that was started with the same TROUPE_HEALTH_SOCKET in its Env for /healthz.
func CheckHealth(ctx context.Context, env []string) error {
	path := config.HealthSocket(env)
	if path == "" {
		return fmt.Errorf("%s is not set; give it the same path for the node and for this check", config.HealthSocketVariable)
	}
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", path)
	}
	client := http.Client{Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://localhost/healthz", nil)
	if err != nil {
		return err
	}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		reason, _ := io.ReadAll(io.LimitReader(response.Body, 1<<10))
		return fmt.Errorf("the node is not healthy: %s", strings.TrimSpace(string(reason)))
	}
	return nil
}
