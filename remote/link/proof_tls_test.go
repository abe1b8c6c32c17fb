package link

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// newSession returns the two sides of one TLS session, in which nobody checks a certificate.
func newSession(t *testing.T) (dialling, serving *tls.ConnectionState) {
	public, private, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	certificate, err := x509.CreateCertificate(rand.Reader, new(x509.Certificate), new(x509.Certificate), public, private)
	require.NoError(t, err)
	near, far := net.Pipe()
	defer near.Close()
	client := tls.Client(near, &tls.Config{InsecureSkipVerify: true})
	server := tls.Server(far, &tls.Config{SessionTicketsDisabled: true, Certificates: []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: private}}})
	served := make(chan error, 1)
	go func() { served <- server.Handshake() }()
	require.NoError(t, client.Handshake())
	require.NoError(t, <-served)
	return new(client.ConnectionState()), new(server.ConnectionState())
}

func TestNodesProofHoldsOnlyInItsOwnTLSSession(t *testing.T) {
	near, far := newSession(t)
	_, relayed := newSession(t) // as when something between the two ends TLS and passes the bytes on
	for session, holds := range map[*tls.ConnectionState]bool{far: true, relayed: false, nil: false} {
		o := handshakeState{nonce: newNonce(), tls: near}
		dialling, serving := newWire()
		dialled := make(chan error)
		go func() { dialled <- aNode.prove(dialling, o) }()
		peer, token, err := aNode.challenge(serving, aNode.dialMetadata(o), session)
		require.NoError(t, err)
		require.NoError(t, sendToken(serving, token))
		assert.Equal(t, holds, peer.ProvesNode)
		assert.Equal(t, holds, <-dialled == nil)
	}
}
