package edge

import (
	"net/netip"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"
)

// ForwardTarget is the link's target, on a replication port, for the requests that a member passes to its leader.
const ForwardTarget = "leader"

// Forwarder takes the requests of one connection to whichever broker of the group should answer them.
// It is safe for concurrent use.
type Forwarder interface {
	// Ask sends a request that is allowed. The answer goes to sender, whose RequestId is unique on the connection.
	Ask(grant Grant, request proto.Message, sender *actor.PID)
	// Answered must be shown each answer. It reports whether that is the last word. If not, another will come.
	Answered(requestID uint32, answer proto.Message) (final bool)
	// Close tells the leader that the client has gone. Requests that still wait are refused.
	Close()
}

// OpenForwarder makes the Forwarder for a connection from an address.
type OpenForwarder func(peer netip.AddrPort) Forwarder

// Claimant is a caller that a node can describe to another.
type Claimant interface {
	IsNode() bool
	// Claim gives the AccessKey and Proof of a Client.
	Claim() (accessKey string, proof []byte)
}
