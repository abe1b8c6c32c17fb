//go:build grpc

package grpc

import (
	"bufio"
	"io"
	"net"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/process"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

// mappedPort passes connections on to a server, as a container's published port does, and counts what it sees.
type mappedPort struct {
	tlsConnections, plainConnections atomic.Int64
	bytesSent, bytesReceived         byteCount
	// replies holds up what the server says, while it is locked.
	replies gate
}

type gate struct{ sync.Mutex }

func (g *gate) Write(data []byte) (int, error) {
	g.Lock()
	defer g.Unlock()
	return len(data), nil
}

type byteCount struct{ atomic.Int64 }

func (c *byteCount) Write(data []byte) (int, error) {
	c.Add(int64(len(data)))
	return len(data), nil
}

// mapPort has the scene's clients dial a mapped port, which lasts as long as they do.
func (s *scene) mapPort() *mappedPort {
	listener := Must(net.Listen("tcp", "127.0.0.1:0"))(s.T)
	port, target := &mappedPort{}, s.endpoint
	s.endpoint = listener.Addr().String()
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go port.pass(conn, target)
		}
	}()
	return port
}

// pass ends both connections on any error, which the client then reports.
func (p *mappedPort) pass(conn net.Conn, target string) {
	const tlsHandshake = 22 // the first byte of a TLS connection
	defer conn.Close()
	requests := bufio.NewReader(conn)
	first, err := requests.Peek(1)
	if err != nil {
		return
	}
	if first[0] == tlsHandshake {
		p.tlsConnections.Add(1)
	} else {
		p.plainConnections.Add(1)
	}
	server, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	go func() {
		defer server.Close()
		_, _ = io.Copy(server, io.TeeReader(requests, &p.bytesSent))
	}()
	_, _ = io.Copy(conn, io.TeeReader(server, io.MultiWriter(&p.replies, &p.bytesReceived)))
}

func TestOnePortTakesJavaAndGoOverTLSAndTheOthersPlain(t *testing.T) {
	t.Parallel()
	eachClient(t, shared, func(s *scene) {
		port := s.mapPort()
		s.producer(s.newTopic("NORMAL", 1)).sendTexts("order")
		usesTLS := s.driver.name == "java" || s.driver.name == "go"
		assert.Equal(s, usesTLS, port.tlsConnections.Load() > 0)
		assert.Equal(s, !usesTLS, port.plainConnections.Load() > 0)
	})
}

func TestMessagesGoThroughAMappedPort(t *testing.T) {
	troupeOnly(t, "gives out its own port, unless useEndpointPortFromRequest is set")
	t.Parallel()
	eachClient(t, shared, func(s *scene) {
		const size = 64 << 10
		port, topic := s.mapPort(), s.newTopic("NORMAL", 4)
		s.producer(topic).send(message{Body: noise(size)})
		assert.Greater(s, port.bytesSent.Load(), int64(size))
		s.simple(subscription{topic: topic}).takeOne(forever)
		assert.Greater(s, port.bytesReceived.Load(), int64(size))
		s.push(subscription{topic: topic}, succeed).await(1)
		assert.Greater(s, port.bytesReceived.Load(), int64(2*size))
	})
}

func TestOneAddressServesTwoBrokers(t *testing.T) {
	troupeOnly(t, "needs a proxy of its own for that")
	t.Parallel()
	dir := dataDir(t)
	near := Must(process.Troupe(troupeBinary(), filepath.Join(dir, "near"), "brokerName=near"))(t)
	far := Must(process.TroupeBroker(troupeBinary(), filepath.Join(dir, "far"), near.NameServer, append([]string{"brokerName=far"}, quickChecks...)...))(t)
	keep(near, far)
	require.NoError(t, near.Start())
	require.NoError(t, far.Start())

	t.Run("a topic on both", func(t *testing.T) {
		t.Parallel()
		eachClient(t, &site{endpoint: near.GRPC, brokers: []*process.Server{far, near}}, spreadOverBrokers)
	})
	for name, scenario := range map[string]func(*scene){
		"invisible time": shortenInvisibleTime, "recall": delayAndRecall, "commit": commitAndRollBack, "check-back": checkBack,
	} {
		t.Run(name+" on the other", func(t *testing.T) {
			t.Parallel()
			eachClient(t, &site{endpoint: near.GRPC, brokers: []*process.Server{far}}, scenario)
		})
	}
}

func spreadOverBrokers(s *scene) {
	const queues = 2
	sub := subscription{topic: s.newTopic("NORMAL", queues)}
	sent := Numbered("order", 12)
	s.producer(sub.topic).sendTexts(sent...)
	pushed := s.push(sub, succeed)
	s.simple(sub).expect(sent...)
	assert.ElementsMatch(s, sent, bodies(pushed.await(len(sent))))

	onFirst := s.stored(s, sub.topic, queues)
	assert.NotEmpty(s, onFirst)
	assert.Less(s, len(onFirst), len(sent))
}
