//go:build deploy && !race

package hostnames

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/process"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

const (
	insideVariable = "HOSTNAMES_TEST_INSIDE"
	// withHosts is a script that runs a command with its first argument for /etc/hosts.
	withHosts = `mount --bind "$0" /etc/hosts && exec "$@"`
	// clientsHosts is what the tests themselves, and so their clients and commands, can resolve.
	clientsHosts = "127.0.0.1 localhost master.test slave.test\n"
)

func TestMain(m *testing.M) {
	if os.Getenv(insideVariable) != "" {
		Main(m)
		return
	}
	if err := runInNamespaces(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runInNamespaces() error {
	dir, err := os.MkdirTemp("", "troupe-hostnames-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	hosts := filepath.Join(dir, "hosts")
	if err := os.WriteFile(hosts, []byte(clientsHosts), 0o600); err != nil {
		return err
	}
	if err := DependOnSources(); err != nil {
		return err
	}
	// This build can fetch modules, which the one inside cannot.
	if _, err := process.Build(dir); err != nil {
		return err
	}
	args := []string{"--user", "--map-root-user", "--net", "--mount", "sh", "-c", "ip link set lo up && " + withHosts, hosts}
	inside := exec.Command("unshare", append(args, os.Args...)...)
	inside.Env = append(os.Environ(), insideVariable+"=true")
	inside.Stdout, inside.Stderr = os.Stdout, os.Stderr
	return inside.Run()
}

// hostsFile is all that some servers can resolve. Go notices a change within 5 s.
type hostsFile struct{ path string }

func newHostsFile(t *testing.T, readers ...*process.Server) hostsFile {
	hosts := hostsFile{filepath.Join(t.TempDir(), "hosts")}
	hosts.set(t)
	for _, server := range readers {
		server.Under("unshare", "--mount", "sh", "-c", withHosts, hosts.path)
	}
	return hosts
}

// set writes in place, since a mount would not follow a new file.
func (h hostsFile) set(t *testing.T, lines ...string) {
	require.NoError(t, os.WriteFile(h.path, []byte(strings.Join(lines, "\n")+"\n"), 0o600))
}

// at is an address with another host.
func at(host, address string) string {
	_, port, _ := net.SplitHostPort(address)
	return net.JoinHostPort(host, port)
}

func startNameServer(t *testing.T, settings ...string) *process.Server {
	server := Must(process.TroupeNameServer(Binary, t.TempDir(), settings...))(t)
	KillAfter(t, server)
	require.NoError(t, server.Start())
	return server
}
