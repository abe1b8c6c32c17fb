// Package link carries actor messages between processes.
package link

import (
	"context"
	"log/slog"
	"net"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"
)

// The names under which a node serves its actors.
const (
	BrokerTarget   = "broker"
	RegistryTarget = "registry"
)

// Hub joins one actor system to its links. It has no transport yet.
type Hub struct{}

// NewHub makes a system's hub.
func NewHub(system *actor.ActorSystem, log *slog.Logger) *Hub { return &Hub{} }

// PID names a target of the node at address.
func (h *Hub) PID(address, target string) *actor.PID { return actor.NewPID("link/"+address, target) }

// Close ends the hub's links.
func (h *Hub) Close() {}

// Target is an actor that peers may address, and the types they may send it.
type Target struct {
	PID     *actor.PID
	Accepts []proto.Message
}

// Targets are a server's actors by name.
type Targets map[string]Target

// Server is the serving side of links.
type Server struct{}

// NewServer makes a server of the targets.
func (h *Hub) NewServer(targets Targets) *Server { return &Server{} }

// ServeConn takes over a connection.
func (s *Server) ServeConn(conn net.Conn) { _ = conn.Close() }

// Shutdown ends the server.
func (s *Server) Shutdown(ctx context.Context) {}
