package turns

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/troupemq/troupe/cmd/internal/rmqclient"
	"github.com/troupemq/troupe/messages/rpc"
)

const (
	electionPatience = 90 * time.Second
	routePoll        = 10 * time.Millisecond
	// templateTopic is on every broker from its start.
	templateTopic = "TBW102"
)

// Leader gives the address that takes RocketMQ's sends, once the routes have it and every other broker.
func (s *Server) Leader(ctx context.Context) (string, error) {
	if len(s.Members) == 0 {
		return s.NameServer.Broker, nil
	}
	conn, err := rmqclient.Dial(s.NameServer.NameServer)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, electionPatience)
	defer cancel()
	for {
		route, err := conn.Route(templateTopic)
		for _, group := range route.Brokers {
			if leader := group.Addresses[0]; leader != "" && len(group.Addresses) == len(s.Members) {
				return leader, nil
			}
		}
		if !rpc.Sleep(ctx, routePoll) {
			return "", errors.Join(fmt.Errorf("waiting for a leader in %v: %w", route.Brokers, ctx.Err()), err)
		}
	}
}

// AwaitRoute waits for the name server to know a new topic.
func (s *Server) AwaitRoute(ctx context.Context, topic string) error {
	ctx, cancel := context.WithTimeout(ctx, rmqclient.Patience)
	defer cancel()
	return rmqclient.With(s.NameServer.NameServer, func(conn *rmqclient.Conn) error {
		for {
			_, err := conn.Route(topic)
			if err == nil || !rpc.Sleep(ctx, routePoll) {
				return err
			}
		}
	})
}
