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
	"math"
	"sync/atomic"
	"time"

	v2 "github.com/apache/rocketmq-clients/golang/v5/protocol/v2"
	"google.golang.org/grpc"

	"github.com/troupemq/troupe/remote/internal/relay"
)

const defaultMaxBodyBytes = 4 << 20

// Config is what a Service is made of.
type Config struct {
	Relay *relay.Relay
	// MaxBodyBytes is the node's maxMessageSize. 0 means 4 MiB.
	MaxBodyBytes int
	// MemoryBytes is how much the node has. 0 means plenty.
	MemoryBytes int64
	Log         *slog.Logger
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
	// unsentBytes counts the messages and check-backs that wait for clients to read them.
	unsentBytes atomic.Int64
	unsentLimit int64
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
		unsentLimit:  min(maxUnsentBytes, cmp.Or(config.MemoryBytes, math.MaxInt64)/unsentMemoryDivisor),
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
