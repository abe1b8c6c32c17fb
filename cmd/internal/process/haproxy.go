package process

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
)

var haproxyReady = regexp.MustCompile(`Using \w+\(\) as the polling mechanism`)

// AddHAProxy makes the server a load balancer, at its Broker address, before the three members
// of a group. It runs docs/deploy/haproxy.cfg with only the addresses changed.
func (s *Server) AddHAProxy(members []*Server) error {
	return s.addHAProxy(s.Broker, members, func(member *Server) string { return member.Broker })
}

// AddHAProxyForGRPC is AddHAProxy at the GRPC address, before the members' ports for gRPC clients.
func (s *Server) AddHAProxyForGRPC(members []*Server) error {
	return s.addHAProxy(s.GRPC, members, func(member *Server) string { return member.GRPC })
}

func (s *Server) addHAProxy(address string, members []*Server, addressOf func(*Server) string) error {
	module, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return err
	}
	example, err := os.ReadFile(filepath.Join(filepath.Dir(string(module)), "docs", "deploy", "haproxy.cfg"))
	if err != nil {
		return err
	}
	changes := []string{"bind :10911", "bind " + address}
	for i, member := range members {
		changes = append(changes, fmt.Sprintf("10.0.0.%d:10911 port 10913", i+1), addressOf(member)+" port "+strconv.Itoa(member.ports.broker+2))
	}
	config := strings.NewReplacer(changes...).Replace(string(example))
	if strings.Contains(config, "10.0.0.") {
		return fmt.Errorf("the example has addresses that are not those of the %d members", len(members))
	}
	file := filepath.Join(s.Dir, "haproxy.cfg")
	// It says that it has started only on its standard error, and only when it is verbose.
	s.Add(haproxyReady, "sh", "-c", `exec haproxy -db -V -f "$0" 2>&1`, file)
	return writeFile(file, []byte(config))
}
