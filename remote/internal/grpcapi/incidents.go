package grpcapi

import (
	"context"
	"net/netip"
	"strings"

	v2 "github.com/apache/rocketmq-clients/golang/v5/protocol/v2"

	"github.com/troupemq/troupe/messages/incident"
	"github.com/troupemq/troupe/remote/internal/grpcport"
)

// NoteUnsupported tells the doctor of a call that is not supported. Only RocketMQ's own services
// count: load balancers and tools try gRPC's health checks and reflection, and do without them.
func (s *Service) NoteUnsupported(origin *grpcport.Origin, reason string) {
	if !strings.HasPrefix(origin.Method, "/apache.rocketmq.") {
		return
	}
	peer, _ := netip.ParseAddrPort(origin.Peer.String())
	id := origin.Header(headerClientID)
	method := origin.Method[strings.LastIndexByte(origin.Method, '/')+1:]
	s.incidents.NoteUnsupported(incident.Client(id[:min(len(id), maxClientIDBytes)], peer.Addr()), "gRPC "+method, reason)
}

// noted returns a call's status, which may be nil, after it has told the doctor if that says "not supported".
func (s *Service) noted(ctx context.Context, status *v2.Status) *v2.Status {
	if status.GetCode() == v2.Code_NOT_IMPLEMENTED {
		s.NoteUnsupported(grpcport.OriginOf(ctx), status.Message)
	}
	return status
}
