package link

import (
	"bytes"
	"io"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/remote/internal/edge"
)

// wireEnd is one end of a stream in memory. It keeps what it has sent.
type wireEnd struct {
	bytes.Reader
	in, out chan []byte
	sent    [][]byte
}

func (w *wireEnd) Send(pieces ...[]byte) error {
	w.sent = append(w.sent, slices.Concat(pieces...))
	w.out <- w.sent[len(w.sent)-1]
	return nil
}

func (w *wireEnd) Next() (int, error) {
	parcel, open := <-w.in
	if !open {
		return 0, io.EOF
	}
	w.Reset(parcel)
	return len(parcel), nil
}

func newWire() (dialling, serving *wireEnd) {
	up, down := make(chan []byte, 2), make(chan []byte, 2)
	return &wireEnd{in: down, out: up}, &wireEnd{in: up, out: down}
}

type handshake struct {
	opening           handshakeState
	dialling, serving *wireEnd
	peer              edge.Peer
	err               error // the dialling side's
}

func shake(t *testing.T, dialler, server Credentials) (h handshake) {
	h.opening = handshakeState{nonce: newNonce(), accessKey: dialler.AccessKey}
	h.dialling, h.serving = newWire()
	dialled := make(chan error)
	go func(h handshake) { dialled <- dialler.prove(h.dialling, h.opening) }(h)
	peer, token, err := server.challenge(h.serving, dialler.dialMetadata(h.opening), nil)
	require.NoError(t, err)
	require.NoError(t, sendToken(h.serving, token))
	h.peer, h.err = peer, <-dialled
	return h
}

var aNode = Credentials{Node: true, ClusterSecret: "the-cluster's-secret"}

func TestNodesProveTheSecretToEachOther(t *testing.T) {
	h := shake(t, aNode, aNode)
	assert.NoError(t, h.err)
	assert.True(t, h.peer.ProvesNode)
	assert.NotContains(t, string(slices.Concat(slices.Concat(h.dialling.sent, h.serving.sent)...)), aNode.ClusterSecret)

	for _, other := range []Credentials{{Node: true, ClusterSecret: "another cluster's"}, {Node: true}, {}} {
		h = shake(t, aNode, other)
		assert.ErrorIs(t, h.err, errNoNode)
		assert.False(t, h.peer.ProvesNode)
		assert.False(t, shake(t, other, aNode).peer.ProvesNode)
	}
	assert.False(t, shake(t, Credentials{Node: true}, Credentials{Node: true}).peer.ProvesNode, "no secret is no proof")
}

func TestAccountProvesItsSecretAndIsNoNode(t *testing.T) {
	h := shake(t, Credentials{AccessKey: "shop-app", SecretKey: aNode.ClusterSecret}, aNode)
	require.NoError(t, h.err)
	assert.Equal(t, "shop-app", h.peer.AccessKey)
	assert.True(t, h.peer.Proves(aNode.ClusterSecret))
	assert.False(t, h.peer.Proves("another"))
	assert.False(t, h.peer.ProvesNode)
}

func TestRecordedHandshakeProvesNothing(t *testing.T) {
	for _, dialler := range []Credentials{aNode, {AccessKey: "shop-app", SecretKey: "the shop's"}} {
		recorded := shake(t, dialler, aNode)
		_, serving := newWire()
		serving.in <- recorded.dialling.sent[0]
		peer, token, err := aNode.challenge(serving, dialler.dialMetadata(recorded.opening), nil)
		require.NoError(t, err)
		assert.False(t, peer.ProvesNode || peer.Proves(dialler.SecretKey))
		assert.Empty(t, token)
	}

	dialling, _ := newWire()
	for _, parcel := range shake(t, aNode, aNode).serving.sent {
		dialling.in <- parcel
	}
	assert.ErrorIs(t, aNode.prove(dialling, handshakeState{nonce: newNonce()}), errNoNode)
}
