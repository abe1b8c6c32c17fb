//go:build memory && linux && !race

package node

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	v2 "github.com/apache/rocketmq-clients/golang/v5/protocol/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/troupemq/troupe/cluster/config"
	"github.com/troupemq/troupe/cmd/internal/process"
	"github.com/troupemq/troupe/cmd/internal/rmqclient"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

// containerMiB gives the server a GOMEMLIMIT of 256 MiB.
const containerMiB = 341

var largeBody = bytes.Repeat([]byte("x"), 4<<20)

// overload prepares a load on a server. The load returns once the server has met it, and leaves its stalled peers connected.
type overload func(t *testing.T, server *cappedServer) (load func() error)

var overloads = map[string]overload{
	"waiting consumers that do not read":  stalledPulls,
	"pops that are not read":              stalledPops,
	"look-ups that are not read":          stalledLookUps,
	"large frames that stop short":        partialFrames(func(s *cappedServer) string { return s.Broker }, 40, 15<<20),
	"the same on the name server":         partialFrames(func(s *cappedServer) string { return s.NameServer }, 40, 15<<20),
	"many frames that stop short":         partialFrames(func(s *cappedServer) string { return s.Broker }, 1000, 500<<10),
	"producers of large messages":         largeProducers,
	"JSON that expands":                   expandingJSON,
	"gRPC producers of large messages":    grpcProducers(v2.Encoding_IDENTITY, 60),
	"gRPC producers of bodies that swell": grpcProducers(v2.Encoding_GZIP, 150),
	"gRPC receives that are not read":     stalledReceives(0),
	"the same of a body that swells":      stalledReceives(16 << 20),
	"SDK producers of large messages":     linkProducers,
	"SDK consumers that do not read":      stalledLinkPulls,
	"SDK sends that stop short":           partialLinkSends,
	"HTTP requests that stop short":       partialHTTP,
}

func TestEachOverloadStaysUnderAMemoryCap(t *testing.T) {
	for name, prepare := range overloads {
		t.Run(name, func(t *testing.T) {
			Parallel(t)
			server, queue := startWithin(t, containerMiB)
			conn := Dial(t, server.Broker)
			require.NoError(t, prepare(t, server)())
			requireServed(t, conn, queue)
		})
	}
}

func TestAllOverloadsAtOnceStayUnderAMemoryCap(t *testing.T) {
	Parallel(t)
	server, queue := startWithin(t, containerMiB)
	loads := []func() error{greedyHeartbeats(t, server), consoleListings(t, server)}
	for _, prepare := range overloads {
		loads = append(loads, prepare(t, server))
	}
	small := Dial(t, server.Broker)
	over, stop := context.WithCancel(t.Context())
	var served error
	var serving sync.WaitGroup
	serving.Go(func() { served = exchangeUntil(over, t, small, queue) })
	defer serving.Wait()
	defer stop()
	atOnce(t, len(loads), func(i int) error { return loads[i]() })
	stop()
	serving.Wait()
	require.NoError(t, served)
	requireServed(t, small, queue)
}

// A follower passes its clients' requests on to the leader, which also has to go on replicating.
func TestOverloadsThroughAFollowerStayUnderAMemoryCap(t *testing.T) {
	Parallel(t)
	nameServer := Must(process.TroupeNameServer(Binary, t.TempDir()))(t)
	KillAfter(t, nameServer)
	require.NoError(t, nameServer.Start())
	group := NewBrokers(t, nameServer.NameServer)
	group.ConfigureVoting(group.Add(), group.Add(), group.Add())
	members := map[*process.Server]*cappedServer{}
	for _, server := range group.All {
		members[server] = withCap(server, containerMiB)
		members[server].start(t)
	}
	follower := members[group.Except(group.AwaitStable(group.All...))[0]]

	conn, queue := Dial(t, follower.Broker), follower.newQueue(t)
	var loads []func() error
	for _, prepare := range []overload{stalledPulls, stalledPops, largeProducers, grpcProducers(v2.Encoding_IDENTITY, 30), linkProducers} {
		loads = append(loads, prepare(t, follower))
	}
	atOnce(t, len(loads), func(i int) error { return loads[i]() })
	requireServed(t, conn, queue)
	for _, member := range members {
		require.NoError(t, member.audit())
	}
}

// newQueue is the only queue of a new topic. The server may be one member of a group.
func (c *cappedServer) newQueue(t *testing.T) rmqclient.Queue {
	queue, broker, nameServer := rmqclient.Queue{Topic: Unique("topic")}, Dial(t, c.Broker), Dial(t, c.NameServer)
	require.NoError(t, broker.CreateTopic(queue.Topic, 1))
	Eventually(t, func(t *assert.CollectT) {
		Must(nameServer.Route(queue.Topic))(t)
		Must(broker.Pull(queue, 0))(t)
	})
	return queue
}

// exchangeUntil sends and pulls small messages, and logs how that went.
func exchangeUntil(over context.Context, t *testing.T, conn *rmqclient.Conn, queue rmqclient.Queue) error {
	var slowest time.Duration
	count := 0
	for ; over.Err() == nil; count++ {
		began := time.Now()
		if err := exchange(conn, queue, []byte("a")); err != nil {
			return err
		}
		slowest = max(slowest, time.Since(began))
		time.Sleep(10 * time.Millisecond)
	}
	t.Logf("%d small messages went through meanwhile, the slowest in %v", count, slowest)
	return nil
}

// requireServed requires that messages of each size get through, and that a frame of the largest size is read.
func requireServed(t *testing.T, conn *rmqclient.Conn, queue rmqclient.Queue) {
	for _, body := range [][]byte{[]byte("a"), largeBody} {
		began := time.Now()
		require.NoError(t, exchange(conn, queue, body))
		t.Logf("a message of %d bytes went through in %v", len(body), time.Since(began))
	}
	RequireRefused(t, sendPatiently(conn, queue, rmqclient.Message{Body: make([]byte, mostFrame-1024)}), rmqclient.IllegalMessage)
}

func exchange(conn *rmqclient.Conn, queue rmqclient.Queue, body []byte) error {
	var offset int64
	err := whileBusy(func() (err error) {
		offset, err = conn.MaxOffset(queue)
		return err
	})
	if err := errors.Join(err, sendPatiently(conn, queue, rmqclient.Message{Body: body})); err != nil {
		return err
	}
	return whileBusy(func() error {
		pulled, err := conn.Pull(queue, offset)
		switch {
		case err != nil:
			return err
		case len(pulled.Records) == 0 && pulled.Next == offset:
			return errBusy
		case len(pulled.Records) != 1 || !bytes.Equal(pulled.Records[0].Body, body):
			return fmt.Errorf("the pull at %d has %d messages, and goes on at %d", offset, len(pulled.Records), pulled.Next)
		}
		return nil
	})
}

var errBusy = errors.New("the server is busy")

// whileBusy repeats a request that is refused as busy, as clients do.
func whileBusy(request func() error) error {
	for giveUp := time.Now().Add(LoadTimeout); ; time.Sleep(50 * time.Millisecond) {
		err := request()
		busy := errors.Is(err, errBusy) || rmqclient.Refused(err, busyCode) || status.Code(err) == codes.ResourceExhausted
		if !busy || time.Now().After(giveUp) {
			return err
		}
	}
}

func sendPatiently(conn *rmqclient.Conn, queue rmqclient.Queue, message rmqclient.Message) error {
	return whileBusy(func() error {
		_, err := conn.Send(queue, message)
		return err
	})
}

// together runs work on so many goroutines.
func together(count int, work func(i int) error) error {
	var running sync.WaitGroup
	errs := make([]error, count)
	for i := range count {
		running.Go(func() { errs[i] = work(i) })
	}
	running.Wait()
	return errors.Join(errs...)
}

// deafSockets have a small receive buffer, so that the system takes little of what nobody reads.
func deafSockets(t *testing.T, address string, count int) (sockets []net.Conn) {
	for range count {
		socket := dialSocket(t, address)
		require.NoError(t, socket.(*net.TCPConn).SetReadBuffer(4096))
		sockets = append(sockets, socket)
	}
	return sockets
}

func requestFrame(code int, fields rmqclient.Fields) []byte {
	header, _ := json.Marshal(rmqclient.Frame{Code: code, Fields: fields, Language: "JAVA"})
	return frameStart(uint32(8+len(header)), string(header))
}

// askUnread makes a request on each socket, then calls between, and waits until each reply has begun.
func askUnread(sockets []net.Conn, request func(i int) []byte, between func() error) error {
	for i, socket := range sockets {
		if _, err := socket.Write(request(i)); err != nil {
			return err
		}
	}
	if err := between(); err != nil {
		return err
	}
	for _, socket := range sockets {
		if _, err := socket.Read(make([]byte, 1)); errors.Is(err, os.ErrDeadlineExceeded) { // the server may have hung up
			return err
		}
	}
	return nil
}

func stalledPulls(t *testing.T, server *cappedServer) func() error {
	queue, producer, sockets := server.newQueue(t), Dial(t, server.Broker), deafSockets(t, server.Broker, 300)
	const codePull, heldWithSubscription = 11, "6"
	pull := requestFrame(codePull, rmqclient.Fields{"consumerGroup": "deaf", "topic": queue.Topic, "queueId": "0", "queueOffset": "0", "maxMsgNums": "32",
		"sysFlag": heldWithSubscription, "suspendTimeoutMillis": "60000", "subscription": "*"})
	return func() error {
		return askUnread(sockets, func(int) []byte { return pull }, func() error { return sendPatiently(producer, queue, rmqclient.Message{Body: largeBody}) })
	}
}

func stalledPops(t *testing.T, server *cappedServer) func() error {
	queue, producer, sockets := server.newQueue(t), Dial(t, server.Broker), deafSockets(t, server.Broker, 150)
	pop := func(i int) []byte {
		const codePop = 200050
		return requestFrame(codePop, rmqclient.Fields{"consumerGroup": "deaf" + strconv.Itoa(i), "topic": queue.Topic, "queueId": "-1", "maxMsgNums": "1",
			"invisibleTime": "600000", "pollTime": "2000", "initMode": "0", "exp": "*"})
	}
	return func() error {
		return askUnread(sockets, pop, func() error { return sendPatiently(producer, queue, rmqclient.Message{Body: largeBody}) })
	}
}

func stalledLookUps(t *testing.T, server *cappedServer) func() error {
	queue, producer, sockets := server.newQueue(t), Dial(t, server.Broker), deafSockets(t, server.Broker, 50)
	for range 3 {
		Must(producer.Send(queue, rmqclient.Message{Body: largeBody, Properties: rmqclient.Fields{"KEYS": "k"}}))(t)
	}
	const codeFindByKey = 12
	find := requestFrame(codeFindByKey, rmqclient.Fields{"topic": queue.Topic, "key": "k", "maxNum": "64", "beginTimestamp": "0", "endTimestamp": "9000000000000000"})
	return func() error { return askUnread(sockets, func(int) []byte { return find }, func() error { return nil }) }
}

// writeToMany writes the same bytes on new connections, and leaves them open. The server may hang up on any.
func writeToMany(t *testing.T, address string, connections int, data ...[]byte) error {
	return together(connections, func(int) error {
		socket, err := net.Dial("tcp", address)
		if err != nil {
			return err
		}
		t.Cleanup(func() { socket.Close() })
		_ = socket.SetDeadline(time.Now().Add(LoadTimeout)) // it fails only on a closed socket
		segments := net.Buffers(slices.Clone(data))
		if _, err := segments.WriteTo(socket); errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
		return nil
	})
}

func partialFrames(address func(*cappedServer) string, connections, frameBytes int) overload {
	return func(t *testing.T, server *cappedServer) func() error {
		return func() error {
			return writeToMany(t, address(server), connections, frameStart(uint32(frameBytes), `{"code":310}`), make([]byte, frameBytes-1024))
		}
	}
}

func largeProducers(t *testing.T, server *cappedServer) func() error {
	queue, conns := server.newQueue(t), dialMany(t, server.Broker, 60)
	return func() error {
		return together(len(conns), func(i int) error { return sendPatiently(conns[i], queue, rmqclient.Message{Body: largeBody}) })
	}
}

func expandingJSON(t *testing.T, server *cappedServer) func() error {
	conns := dialMany(t, server.Broker, 20)
	return func() error {
		return together(len(conns), func(i int) error {
			const codeHeartbeat = 34
			entries := []int{40_000, 1_000_000}[i%2] // the first fits while it is alone, and the second never
			reply, err := conns[i].Call(codeHeartbeat, nil, []byte(`{"clientID":"c","consumerDataSet":[`+strings.Repeat("{},", entries)+`{}]}`))
			if err == nil && i%2 == 1 && !strings.Contains(reply.Remark, "memory") {
				return fmt.Errorf("a heartbeat that is too large gets %d %q", reply.Code, reply.Remark)
			}
			return err
		})
	}
}

func packed(body []byte, into *bytes.Buffer, writer io.WriteCloser) []byte {
	_, _ = writer.Write(body) // writing to a buffer does not fail
	_ = writer.Close()
	return into.Bytes()
}

func grpcProducers(encoding v2.Encoding, calls int) overload {
	return func(t *testing.T, server *cappedServer) func() error {
		topic, body := server.newQueue(t).Topic, largeBody
		if encoding == v2.Encoding_GZIP {
			into := new(bytes.Buffer)
			body = packed(largeBody, into, gzip.NewWriter(into))
		}
		var conns []*grpcConn
		for range 15 {
			conns = append(conns, dialGRPC(t, server, topic))
		}
		return func() error {
			return together(calls, func(i int) error {
				c := conns[i%len(conns)]
				request := c.sendRequest(body)
				request.Messages[0].SystemProperties.BodyEncoding = encoding
				// Each is stored or refused as busy. Repeating them all would only take longer.
				response, err := c.SendMessage(c.ctx, request)
				code := response.GetStatus().GetCode()
				if code == v2.Code_OK || code == v2.Code_TOO_MANY_REQUESTS || status.Code(err) == codes.ResourceExhausted || status.Code(err) == codes.Unavailable {
					return nil
				}
				return fmt.Errorf("a send gets %v, %w", response.GetStatus(), err)
			})
		}
	}
}

// stalledReceives are of a large message or, unless plainBytes is 0, of a small one that unpacks to so much.
func stalledReceives(plainBytes int) overload {
	return func(t *testing.T, server *cappedServer) func() error {
		queue, producer := server.newQueue(t), Dial(t, server.Broker)
		body, sysFlag := largeBody, "0"
		if plainBytes > 0 {
			into := new(bytes.Buffer)
			body, sysFlag = packed(make([]byte, plainBytes), into, zlib.NewWriter(into)), "1"
		}
		const codeSend = 310
		sent := Must(producer.Call(codeSend, rmqclient.Fields{"a": "shop", "b": queue.Topic, "e": "0", "f": sysFlag, "g": "0", "h": "0"}, body))(t)
		require.Equal(t, rmqclient.Success, sent.Code, sent.Remark)
		var conns []*grpcConn
		for range 30 {
			c := dialGRPC(t, server, queue.Topic, grpc.WithStaticStreamWindowSize(64<<10))
			c.poll = 2 * time.Second
			c.group.Name, c.ctx = Unique("deaf"), metadata.AppendToOutgoingContext(c.ctx, "x-mq-language", "JAVA")
			conns = append(conns, c)
		}
		return func() error {
			return together(len(conns), func(i int) error {
				if stream, err := conns[i].beginReceive(1); err == nil { // a full server takes no connection
					_, _ = stream.Header()
				}
				return nil
			})
		}
	}
}

func partialHTTP(t *testing.T, server *cappedServer) func() error {
	nameServer := netip.MustParseAddrPort(server.NameServer)
	address := netip.AddrPortFrom(nameServer.Addr(), nameServer.Port()+config.HTTPPortOffset).String()
	head := "POST /api/GetOverview HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: 2000000\r\n\r\n"
	return func() error { return writeToMany(t, address, 200, []byte(head), make([]byte, 1_999_000)) }
}
