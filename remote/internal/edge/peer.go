package edge

import (
	"crypto/tls"
	"net/netip"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
)

// Peer is what the opening of a connection shows of the side that dialled.
type Peer struct {
	Address   netip.Addr
	AccessKey string
	// Proves reports whether the peer knew a secret key.
	Proves func(secretKey string) bool
	// ProvesNode is set if it also knew the cluster's secret.
	ClaimsNode, ProvesNode bool
	// TLS is nil for a plain connection.
	TLS *tls.ConnectionState
}

// Caller is access control for a connection whose peer gives one proof as it opens.
// It must be safe for concurrent use.
type Caller interface {
	// Authorize allows or refuses a request from the peer.
	Authorize(target *actor.PID, request proto.Message) (Grant, *messages.Error)
	// AuthorizePush allows or refuses a message for the peer that is not an answer.
	AuthorizePush(push proto.Message) *messages.Error

	// These two slow attempts at a secret. The gateway waits as long as each says, and then
	// gives the refusal, if there is one. PaceOpening comes before a node learns whether
	// its proof holds, and Pace before each Authorize, on the goroutine that reads.
	PaceOpening() (wait time.Duration, refusal *messages.Error)
	Pace(request proto.Message) (wait time.Duration, refusal *messages.Error)
}

// Grant says how a request that is allowed goes on.
type Grant struct {
	To      *actor.PID
	Message any
	Amend   Amendment
	// Caller is nil with access control off.
	Caller Claimant
}

// Amendment gives the answer for the peer in place of the target's. It may be nil.
type Amendment func(answer proto.Message) proto.Message

// Apply returns the answer as the peer may see it.
func (amend Amendment) Apply(answer proto.Message) proto.Message {
	if amend == nil {
		return answer
	}
	return amend(answer)
}

// StampOrigin fills in what only the serving side knows: where a request came from.
// host is peer parsed, or invalid if that is no IP address. The request must be the gateway's own copy.
func StampOrigin(request proto.Message, peer string, host netip.AddrPort) {
	switch r := request.(type) {
	case *messages.Heartbeat:
		if r.Client != nil {
			r.Client.Address = peer
		}
	case *messages.Send:
		messages.FillBornHosts(r.Records, host)
	case *messages.SendReply:
		messages.FillBornHosts(r.Record, host)
	}
}
