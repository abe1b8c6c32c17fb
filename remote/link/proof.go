package link

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"

	"github.com/troupemq/troupe/messages/buffer"
	"github.com/troupemq/troupe/remote/internal/edge"
	"github.com/troupemq/troupe/remote/link/internal/grpccall"
)

const (
	nonceBytes = 32

	// The gRPC metadata with which a dialling side asks for a challenge.
	nonceKey   = "troupe-nonce-bin"
	accountKey = "troupe-account-bin"
	nodeKey    = "troupe-node"

	// What a proof is for, so that none can stand in for another.
	asAccount      = "troupe account"
	asDiallingNode = "troupe dialling node"
	asServingNode  = "troupe serving node"
)

var errNoNode = errors.New("the peer does not prove that it is a node: give both the same clusterSecret, or authenticationEnabled=true and the same innerClientAuthenticationCredentials")

// Credentials are how a hub dials, and who it says it is.
type Credentials struct {
	AccessKey, SecretKey string
	// Node claims the rights of a node. With a ClusterSecret each side proves that to the
	// other, whichever dials. Without one it is left to their certificates.
	Node          bool
	ClusterSecret string
	// TLS gives the configuration for each dial. If it is nil the link is not encrypted.
	TLS func() *tls.Config
	// CheckPeer, if set, is the VerifyConnection of each dial, and is told the host too.
	CheckPeer func(host string, session *tls.ConnectionState) error
}

// SetCredentials must be called before the hub dials or serves.
func (h *Hub) SetCredentials(credentials Credentials) { h.credentials = credentials }

// handshakeState is what both sides know of one handshake.
type handshakeState struct {
	nonce, challenge []byte
	accessKey        string
	tls              *tls.ConnectionState
}

// proof computes the HMAC that shows knowledge of a secret. A node's is tied to the TLS
// session, so that nobody between the two can pass it on.
// An account's is not tied, since a client may come through a proxy that ends TLS.
func (h handshakeState) proof(purpose, secret string) []byte {
	var session []byte
	if h.tls != nil && purpose != asAccount {
		var err error
		session, err = h.tls.ExportKeyingMaterial("EXPORTER-troupe-link", nil, nonceBytes)
		if err != nil {
			return newNonce() // which proves nothing
		}
	}
	mac := hmac.New(sha256.New, []byte(secret))
	fmt.Fprintf(mac, "%s\n%x\n%x\n%x\n%x", purpose, h.nonce, h.challenge, h.accessKey, session)
	return mac.Sum(nil)
}

func newNonce() []byte {
	nonce := make([]byte, nonceBytes)
	rand.Read(nonce)
	return nonce
}

// dialMetadata is the metadata of a dial. It is nil if there is nothing to prove.
func (c Credentials) dialMetadata(h handshakeState) grpccall.Metadata {
	switch {
	case c.Node:
		return grpccall.Metadata{nonceKey: string(h.nonce), nodeKey: "1"}
	case c.AccessKey != "":
		return grpccall.Metadata{nonceKey: string(h.nonce), accountKey: c.AccessKey}
	}
	return nil
}

// prove is the dialling side's part. It returns once the server has opened the link.
func (c Credentials) prove(t transport, h handshakeState) (err error) {
	h.challenge, err = readToken(t)
	if err != nil {
		return err
	}
	var theirs []byte
	if len(h.challenge) > 0 {
		ours := h.proof(asAccount, c.SecretKey)
		if c.Node {
			ours = h.proof(asDiallingNode, c.ClusterSecret)
		}
		if err := sendToken(t, ours); err != nil {
			return err
		}
		theirs, err = readToken(t)
		if err != nil {
			return err
		}
	}
	if c.ClusterSecret != "" && !hmac.Equal(theirs, h.proof(asServingNode, c.ClusterSecret)) {
		return errNoNode
	}
	return nil
}

// challenge is the serving side's part. It returns the token that opens the link:
// its own proof for a node, and nothing for anybody else.
func (c Credentials) challenge(t transport, claimed grpccall.Metadata, session *tls.ConnectionState) (_ edge.Peer, token []byte, _ error) {
	h := handshakeState{nonce: []byte(claimed[nonceKey]), challenge: newNonce(), accessKey: claimed[accountKey], tls: session}
	if len(h.nonce) != nonceBytes {
		return edge.Peer{Proves: func(string) bool { return false }, TLS: session}, nil, nil
	}
	if err := sendToken(t, h.challenge); err != nil {
		return edge.Peer{}, nil, err
	}
	theirs, err := readToken(t)
	p := edge.Peer{AccessKey: h.accessKey, ClaimsNode: claimed[nodeKey] != "", TLS: session,
		Proves: func(secretKey string) bool { return hmac.Equal(theirs, h.proof(asAccount, secretKey)) }}
	p.ProvesNode = p.ClaimsNode && c.ClusterSecret != "" && hmac.Equal(theirs, h.proof(asDiallingNode, c.ClusterSecret))
	if p.ProvesNode {
		token = h.proof(asServingNode, c.ClusterSecret)
	}
	return p, token, err
}

// sendToken sends a parcel whose one envelope has only a payload. For no token it is empty.
func sendToken(t transport, token []byte) error {
	if len(token) == 0 {
		return sendParcel(t, nil)
	}
	return sendParcel(t, []envelope{{payload: payload{fields: buffer.Buffer{Bytes: token}}}})
}

func readToken(t transport) (token []byte, err error) {
	parcels := parcelReader{transport: t}
	err = parcels.readParcel(func(_ header, payload *buffer.Buffer) {
		token = append(token[:0], payload.Bytes[:min(len(payload.Bytes), nonceBytes+1)]...)
	})
	return token, err
}
