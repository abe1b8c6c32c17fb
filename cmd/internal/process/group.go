package process

import (
	"fmt"
	"path/filepath"
	"strings"

	"golang.org/x/sync/errgroup"
)

const groupSize = 3

// Group is a name server and the three brokers of a voting group, each in its own process.
type Group struct {
	NameServer *Server
	Members    []*Server
}

// TroupeGroup prepares a voting group under dir. Settings are KEY=VALUE, for every member.
func TroupeGroup(binary, dir string, settings ...string) (*Group, error) {
	nameServer, err := TroupeNameServer(binary, filepath.Join(dir, "namesrv"))
	if err != nil {
		return nil, err
	}
	return newGroup(nameServer, dir, func(member *Server, keys []string) error {
		member.addTroupe(binary, []string{"broker", "-n", member.NameServer}, member.ports.broker, append(keys, settings...))
		return nil
	})
}

// RocketMQGroup prepares a group of RocketMQ's brokers in DLedger mode, each with its own heap.
func RocketMQGroup(classPath, dir string, heapMiB int, settings ...string) (*Group, error) {
	nameServer, err := NewServer(filepath.Join(dir, "namesrv"))
	if err != nil {
		return nil, err
	}
	if err := nameServer.addRocketMQNameServer(classPath); err != nil {
		return nil, err
	}
	return newGroup(nameServer, dir, func(member *Server, keys []string) error {
		return member.addRocketMQBroker(classPath, heapMiB, append(keys, settings...))
	})
}

func newGroup(nameServer *Server, dir string, addBroker func(member *Server, keys []string) error) (*Group, error) {
	g := &Group{NameServer: nameServer}
	var peers []string
	for i := range groupSize {
		name := fmt.Sprintf("n%d", i)
		member, err := NewServer(filepath.Join(dir, name))
		if err != nil {
			return nil, err
		}
		member.NameServer = nameServer.NameServer
		g.Members, peers = append(g.Members, member), append(peers, name+"-"+member.Replica)
	}
	for _, member := range g.Members {
		if err := addBroker(member, []string{
			"brokerName=broker-a", "enableDLegerCommitLog=true", "dLegerGroup=broker-a",
			"dLegerPeers=" + strings.Join(peers, ";"), "dLegerSelfId=" + filepath.Base(member.Dir),
		}); err != nil {
			return nil, err
		}
	}
	return g, nil
}

// Start starts the name server and then all members at once. They may not have a leader yet.
func (g *Group) Start() error {
	if err := g.NameServer.Start(); err != nil {
		return err
	}
	var members errgroup.Group
	for _, member := range g.Members {
		members.Go(member.Start)
	}
	return members.Wait()
}

// Kill kills every server.
func (g *Group) Kill() {
	for _, member := range g.Members {
		member.Kill()
	}
	g.NameServer.Kill()
}
