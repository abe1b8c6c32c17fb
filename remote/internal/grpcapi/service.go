// Package grpcapi serves RocketMQ 5's gRPC API, apache.rocketmq.v2.MessagingService. It only
// translates: each call becomes requests that a [relay.Relay] takes to the broker that they are for.
//
//	service := grpcapi.New(grpcapi.Config{Relay: r, Log: log})
//	defer service.Close()
//	service.Register(server)
//
// A failure travels in a reply's status, under gRPC's own status OK. Receipt handles and
// transaction ids hold all that is needed to act on them, so any node takes those of any other.
// docs/grpc.md has the rules.
package grpcapi

import (
	"cmp"
	"log/slog"
	"sync/atomic"
	"time"

	v2 "github.com/apache/rocketmq-clients/golang/v5/protocol/v2"
	"google.golang.org/grpc"

	"github.com/troupemq/troupe/messages/budget"
	"github.com/troupemq/troupe/messages/incident"
	"github.com/troupemq/troupe/remote/internal/relay"
)

const defaultMaxBodyBytes = 4 << 20

// Config is what a Service is made of.
type Config struct {
	Relay *relay.Relay
	// MaxBodyBytes is the node's maxMessageSize. 0 means 4 MiB.
	MaxBodyBytes int
	// Budget is the node's. If it is nil, memory is plenty.
	Budget *budget.Budget
	// Incidents are the node's. It may be nil.
	Incidents *incident.Log
	Log       *slog.Logger
}

// Service answers the calls. It is safe for concurrent use.
type Service struct {
	v2.UnimplementedMessagingServiceServer

	relay        *relay.Relay
	maxBodyBytes int
	log          *slog.Logger
	settingsWait time.Duration
	clients      *clientTable
	// ordered is for message groups, and spread for the other messages.
	ordered, spread hashedRoutes
	budget          *budget.Budget
	incidents       *incident.Log
	// warnedAt is the second of the last warning about a message that could not be delivered.
	warnedAt atomic.Int64
}

// New makes a Service, which needs Close.
func New(config Config) *Service {
	s := &Service{
		relay:        config.Relay,
		maxBodyBytes: cmp.Or(config.MaxBodyBytes, defaultMaxBodyBytes),
		log:          cmp.Or(config.Log, slog.Default()),
		settingsWait: defaultSettingsWait,
		budget:       cmp.Or(config.Budget, budget.New(0)),
		incidents:    config.Incidents,
	}
	s.clients = newClientTable(s)
	return s
}

// Register adds the service to a gRPC server.
func (s *Service) Register(server grpc.ServiceRegistrar) {
	v2.RegisterMessagingServiceServer(server, s)
}

// Close ends the sessions of all clients, which takes them out of their groups.
func (s *Service) Close() { s.clients.close() }
