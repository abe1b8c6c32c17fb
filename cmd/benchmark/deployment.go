package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/troupemq/troupe/cmd/internal/lean"
	"github.com/troupemq/troupe/cmd/internal/process"
)

const (
	electionPatience = 90 * time.Second
	electionPoll     = 10 * time.Millisecond
	// templateTopic is on every broker from its start.
	templateTopic = "TBW102"
)

type lifecycle interface {
	Start() error
	Close() error
}

// deployment is the servers of one trial. A lone broker is its own nameServer.
type deployment struct {
	lifecycle
	nameServer *process.Server
	brokers    []*process.Server
}

func loneBroker(s *process.Server, err error) (deployment, error) {
	return deployment{s, s, []*process.Server{s}}, err
}

func votingGroup(g *process.Group, err error) (deployment, error) {
	if err != nil {
		return deployment{}, err
	}
	return deployment{g, g.NameServer, g.Members}, nil
}

// awaitLeader gives the address that takes sends, once the routes have it and every other broker.
func (d deployment) awaitLeader(ctx context.Context) (string, error) {
	if len(d.brokers) == 1 {
		return d.brokers[0].Broker, nil
	}
	conn, err := lean.Dial(d.nameServer.NameServer)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, electionPatience)
	defer cancel()
	for {
		route, err := conn.Route(templateTopic)
		for _, group := range route.Brokers {
			if leader := group.Addresses[0]; leader != "" && len(group.Addresses) == len(d.brokers) {
				return leader, nil
			}
		}
		select {
		case <-time.After(electionPoll):
		case <-ctx.Done():
			return "", errors.Join(fmt.Errorf("waiting for a leader in %v: %w", route.Brokers, ctx.Err()), err)
		}
	}
}

// cpu is the processor time that all brokers and this process have used, the kernel's share included.
func (d deployment) cpu() (brokers, own time.Duration, err error) {
	for _, s := range d.brokers {
		var broker time.Duration
		if broker, own, err = s.CPUWithOwn(); err != nil {
			return 0, 0, err
		}
		brokers += broker
	}
	return brokers, own, nil
}

// anonymousBytes includes a lone broker's name server, and not a group's.
func (d deployment) anonymousBytes() (total int64, err error) {
	for _, s := range d.brokers {
		bytes, err := s.AnonymousBytes()
		if err != nil {
			return 0, err
		}
		total += bytes
	}
	return total, nil
}
