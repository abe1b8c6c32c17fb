package link

import (
	"net/netip"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/remote/internal/edge"
)

// RelayTarget is a broker, for the requests that another node passes on for its clients. It is a
// target of its own so that a node that knows nothing of relaying refuses them. With BrokerTarget
// that node would overlook the client's fields, and lend the client the rights of a node.
const RelayTarget = edge.RelayTarget

// takesRelayed reports whether the requests to a target are those of the sending node's clients.
func takesRelayed(target string) bool { return target == RelayTarget || target == edge.ForwardTarget }

// claim is what an envelope says of a relayed client.
type claim struct{ address, accessKey, proof string }

func claimOf(client edge.Client) claim {
	return claim{client.Address.String(), client.AccessKey, client.Proof}
}

// origin is where a request comes from, and who decides on it.
type origin struct {
	peer     string
	peerHost netip.AddrPort
	caller   edge.Caller // nil unless the server has a guard
}

// relayedClient is a sender on the peer's node that speaks for one of its clients. It lasts until ClientLeft.
type relayedClient struct {
	// These belong to the stream's reader. They are those of the client's last request.
	claim  claim
	origin origin

	// These are guarded by the stream's lock. announcer is the caller of its last heartbeat, who gets the pushes.
	announcer edge.Caller
	watches   map[watchKey]watch
}

// relayedOrigin finds the client behind a relayed request.
func (s *stream) relayedOrigin(h header, request proto.Message) (origin, *messages.Error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.cause != nil {
		return origin{}, notSent(s.peer, s.cause)
	}
	client := s.clients[h.sender]
	if client == nil && len(s.clients) >= s.hub.limits.relayedClients {
		return origin{}, messages.Errorf(messages.Error_UNAVAILABLE, "this connection relays for %d clients, which is its limit", len(s.clients))
	}
	if client == nil || client.claim != h.client {
		vouched, refusal := s.vouch(h)
		if refusal != nil {
			return origin{}, refusal
		}
		if client == nil {
			if refusal := edge.Take(s.server.budget.Members, relayedClientBytes); refusal != nil {
				return origin{}, refusal
			}
			client = &relayedClient{watches: map[watchKey]watch{}}
			s.clients[h.sender] = client
		}
		client.claim, client.origin = h.client, vouched
	}
	if _, announces := request.(*messages.Heartbeat); announces || client.announcer == nil {
		client.announcer = client.origin.caller
	}
	return client.origin, nil
}

// vouch believes what the peer says of a client if the peer is a node, or if there is no access control.
func (s *stream) vouch(h header) (origin, *messages.Error) {
	address, err := netip.ParseAddrPort(h.client.address)
	if err != nil || !strings.HasPrefix(h.sender, edge.RelayedPrefix) {
		return origin{}, messages.Errorf(messages.Error_BAD_REQUEST, "a relayed request needs its client's address, and a sender that begins with %q", edge.RelayedPrefix)
	}
	vouched := origin{peer: h.client.address, peerHost: address}
	if s.caller == nil {
		return vouched, nil
	}
	voucher, canVouch := s.caller.(edge.Voucher)
	if !canVouch {
		return origin{}, messages.Errorf(messages.Error_NO_PERMISSION, "this connection may not relay")
	}
	var refusal *messages.Error
	vouched.caller, refusal = voucher.Vouch(edge.Client{Address: address, AccessKey: h.client.accessKey, Proof: h.client.proof})
	return vouched, refusal
}

// forgetClient tells a relayed client's watchers that it has gone.
func (s *stream) forgetClient(id string) {
	s.mu.Lock()
	client := s.clients[id]
	delete(s.clients, id)
	s.mu.Unlock()
	if client == nil {
		return
	}
	s.memory.forgetClients(1)
	for _, w := range client.watches {
		s.hub.terminated(w.watcher, w.who)
	}
}

// isRelayed reports whether an id on the peer's side is, or was, that of a relayed client.
func (s *stream) isRelayed(id string) bool {
	return s.server != nil && strings.HasPrefix(id, edge.RelayedPrefix)
}

// watchesOn returns the table for the watches on one of the peer's ids, or nil if that has ended. The caller holds s.mu.
func (s *stream) watchesOn(id string) map[watchKey]watch {
	if !s.isRelayed(id) {
		return s.watches
	}
	if client := s.clients[id]; client != nil && s.cause == nil {
		return client.watches
	}
	return nil
}

// authorizePush checks a message for one of the peer's actors: by the rights of the relayed client, if it is one's.
func (s *stream) authorizePush(target string, push proto.Message) *messages.Error {
	if s.caller == nil {
		return nil
	}
	if !s.isRelayed(target) {
		return s.caller.AuthorizePush(push)
	}
	var announcer edge.Caller
	s.mu.Lock()
	if client := s.clients[target]; client != nil {
		announcer = client.announcer
	}
	s.mu.Unlock()
	if announcer == nil {
		return messages.Errorf(messages.Error_OFFLINE, "the client has left")
	}
	return announcer.AuthorizePush(push)
}
