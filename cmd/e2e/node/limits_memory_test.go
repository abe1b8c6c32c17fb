//go:build memory && linux && !race

package node

import (
	"bytes"
	byteorder "encoding/binary"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/process"
	"github.com/troupemq/troupe/cmd/internal/rmqclient"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

var backlogMiB = flag.Int("backlog", 2048, "the MiB with which a broker under a memory cap is filled")

const (
	capMiB        = 256
	mostFrame     = 16 << 20
	busyCode      = 14
	badFilterCode = 23
)

// cappedServer is a server that must keep to so much anonymous memory. A cgroup would need special rights, so
// GOMEMLIMIT says what the server would make of one, and its memory is read every millisecond.
type cappedServer struct {
	*process.Server
	mib int64
	// audit ends the watch over this start of the server, and fails if that passed the cap.
	audit func() error
}

func newCapped(t *testing.T, mib int64) *cappedServer { return withCap(NewTroupe(t, t.TempDir()), mib) }

func withCap(server *process.Server, mib int64) *cappedServer {
	// The kernel's limit is for what happens between two readings. It also counts pages that are never touched.
	server.Under("sh", "-c", fmt.Sprintf(`ulimit -d %d && ulimit -s 256 && GOMEMLIMIT=%dMiB exec "$@"`, 2*max(capMiB, mib)<<10, (mib*3+2)/4), "sh")
	return &cappedServer{Server: server, mib: mib}
}

func (c *cappedServer) start(t *testing.T) {
	require.NoError(t, c.Start())
	stop, peak := make(chan struct{}), make(chan int64)
	go func() {
		var most int64
		for {
			now, _ := c.AnonymousBytes() // a server that has died fails its test anyway
			most = max(most, now>>20)
			select {
			case <-stop:
				peak <- most
				return
			case <-time.After(time.Millisecond):
			}
		}
	}()
	c.audit = sync.OnceValue(func() error {
		close(stop)
		most := <-peak
		if t.Logf("the server had up to %d MiB", most); most >= c.mib {
			return fmt.Errorf("the server had %d MiB, past its cap of %d", most, c.mib)
		}
		return nil
	})
}

// startCapped also requires, after the test, that the server kept to its cap, still works and stops cleanly.
func startCapped(t *testing.T) (*cappedServer, rmqclient.Queue) { return startWithin(t, capMiB) }

func startWithin(t *testing.T, mib int64) (*cappedServer, rmqclient.Queue) {
	server := newCapped(t, mib)
	server.start(t)
	t.Cleanup(func() {
		require.NoError(t, server.audit())
		queue, broker := NewQueue(t, server.Server), Dial(t, server.Broker)
		Put(t, broker, queue, "after")
		AwaitBodies(t, broker, queue, "after")
		require.NoError(t, server.Stop())
	})
	return server, NewQueue(t, server.Server)
}

// atOnce runs work on so many goroutines, and requires that it succeeds on each.
func atOnce(t *testing.T, count int, work func(i int) error) {
	t.Helper()
	var running sync.WaitGroup
	errs := make([]error, count)
	for i := range count {
		running.Go(func() { errs[i] = work(i) })
	}
	running.Wait()
	require.NoError(t, errors.Join(errs...))
}

func dialMany(t *testing.T, address string, count int) (conns []*rmqclient.Conn) {
	for range count {
		conns = append(conns, Dial(t, address))
	}
	return conns
}

func dialSocket(t *testing.T, address string) net.Conn {
	socket := Must(net.Dial("tcp", address))(t)
	t.Cleanup(func() { socket.Close() })
	require.NoError(t, socket.SetDeadline(time.Now().Add(LoadTimeout)))
	return socket
}

// frameStart announces a frame of so many bytes in all, and has its header.
func frameStart(frameBytes uint32, header string) []byte {
	start := byteorder.BigEndian.AppendUint32(nil, frameBytes-4)
	return append(byteorder.BigEndian.AppendUint32(start, uint32(len(header))), header...)
}

func TestAMemoryCapThatIsTooSmallIsSeenToBePassed(t *testing.T) {
	Parallel(t)
	server := newCapped(t, 2)
	server.start(t)
	require.ErrorContains(t, server.audit(), "past its cap")
}

func TestOversizedFramesOnManyConnectionsCostNoMemory(t *testing.T) {
	Parallel(t)
	server, _ := startCapped(t)
	const connections, header = 100, `{"code":310}`
	filler := make([]byte, mostFrame)
	for _, address := range []string{server.Broker, server.NameServer} {
		for range connections { // one that is allowed is given memory only as it arrives
			Must(dialSocket(t, address).Write(frameStart(mostFrame, header)))(t)
		}
		var sockets []net.Conn
		for range connections {
			sockets = append(sockets, dialSocket(t, address))
		}
		atOnce(t, connections, func(i int) error {
			frame := net.Buffers{frameStart([]uint32{mostFrame + 1, 1 << 31, 1<<32 - 1}[i%3], header)}
			if i%10 == 0 {
				frame = append(frame, filler)
			}
			_, _ = frame.WriteTo(sockets[i]) // the server may hang up first
			if answer, err := io.ReadAll(sockets[i]); len(answer) > 0 || errors.Is(err, os.ErrDeadlineExceeded) {
				return fmt.Errorf("connection %d was not closed: %q, %w", i, answer, err)
			}
			return nil
		})
	}
	assert.Contains(t, server.Stderr(), "a frame of 16777217 bytes is announced")
}

func pullWith(conn *rmqclient.Conn, queue rmqclient.Queue, language, filter string) (rmqclient.Frame, error) {
	const codePull, hasSubscription = 11, "4"
	return conn.Call(codePull, rmqclient.Fields{"consumerGroup": "choosy", "topic": queue.Topic, "queueId": "0", "queueOffset": "0",
		"maxMsgNums": "1", "sysFlag": hasSubscription, "expressionType": language, "subscription": filter}, nil)
}

func TestFiltersAtTheLimitWorkAndHugeOnesAreRefusedUnderAMemoryCap(t *testing.T) {
	Parallel(t)
	server, queue := startCapped(t)
	broker := Dial(t, server.Broker)
	Must(broker.Send(queue, rmqclient.Message{Tag: "paid", Body: []byte("a")}))(t)
	padded := func(filter string, bytes int) string { return filter + strings.Repeat(" ", bytes-len(filter)) }
	nested := func(levels int) string { return strings.Repeat("(", levels) + "TRUE" + strings.Repeat(")", levels) }
	for i, c := range []struct {
		language, filter string
		code             int
	}{
		{"TAG", padded("paid", 64<<10), rmqclient.Success},
		{"TAG", padded("paid", 64<<10+1), badFilterCode},
		{"TAG", strings.Repeat("a||", 4<<20), badFilterCode},
		{"SQL92", padded("TRUE", 64<<10), rmqclient.Success},
		{"SQL92", padded("TRUE", 64<<10+1), badFilterCode},
		{"SQL92", nested(200), rmqclient.Success},
		{"SQL92", nested(201), badFilterCode},
		{"SQL92", nested(32_000), badFilterCode},
		{"SQL92", nested(6 << 20), badFilterCode},
	} {
		reply := Must(pullWith(broker, queue, c.language, c.filter))(t)
		assert.Equal(t, c.code, reply.Code, "filter %d: %s", i, reply.Remark)
	}
}

func TestMessagesPastTheLimitsAreRefusedUnderAMemoryCap(t *testing.T) {
	Parallel(t)
	server, queue := startCapped(t)
	broker := Dial(t, server.Broker)
	for _, message := range []rmqclient.Message{
		{Body: make([]byte, 4<<20+1)},
		{Body: make([]byte, mostFrame-1024)},
		{Body: []byte("a"), Tag: strings.Repeat("t", 32_001)},
		{Body: []byte("a"), Tag: strings.Repeat("t", 8<<20)},
	} {
		_, err := broker.Send(queue, message)
		RequireRefused(t, err, rmqclient.IllegalMessage)
	}

	// A member of a batch is its size, a magic number, a checksum, a flag, its body and its properties.
	member := append(byteorder.BigEndian.AppendUint32(nil, 23), "\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x01a\x00\x00"...)
	sendBatch := func(count int, properties string) int {
		const codeSendBatch = 320
		return Must(broker.Call(codeSendBatch, rmqclient.Fields{"a": "shop", "b": queue.Topic, "c": "TBW102", "d": "4", "e": "0", "f": "0",
			"g": "0", "h": "0", "i": properties, "m": "true"}, bytes.Repeat(member, count)))(t).Code
	}
	assert.Equal(t, rmqclient.IllegalMessage, sendBatch(65_537, ""))
	require.Zero(t, Must(broker.MaxOffset(queue))(t))
	assert.Equal(t, rmqclient.Success, sendBatch(65_536, "k\x01"+strings.Repeat("v", 30_000)), "a copy of the header's properties for each member would make 2 GB")
	require.EqualValues(t, 65_536, Must(broker.MaxOffset(queue))(t))
}

func TestHeldPullsOnManyConnectionsStayUnderAMemoryCap(t *testing.T) {
	Parallel(t)
	server, queue := startCapped(t)
	const connections, each = 4, 15_000
	conns := dialMany(t, server.Broker, connections)
	Must(conns[0].Pull(queue, 0))(t) // which makes the group
	waits := make([][]func() (rmqclient.Pulled, error), connections)
	for i, conn := range conns {
		for range each {
			waits[i] = append(waits[i], Must(conn.BeginPull(queue, 0, time.Minute))(t))
		}
		Must(conn.MaxOffset(queue))(t) // the queue takes this after the pulls
	}
	Put(t, conns[0], queue, "a")
	served := 0
	for _, waits := range waits {
		for _, wait := range waits {
			pulled, err := wait()
			if served += len(pulled.Records); err != nil {
				RequireRefused(t, err, busyCode)
			}
		}
	}
	assert.Positive(t, served)
	assert.Less(t, served, connections*each)
}

func TestABrokerUnderAMemoryCapFillsAndDrainsABacklog(t *testing.T) {
	Parallel(t)
	server, _ := startCapped(t)
	// Each queue has its own size of message, from the largest down, and an equal share of the backlog.
	bodyBytes := []int{4 << 20, 4 << 20, 1 << 20, 256 << 10, 64 << 10, 64 << 10, 16 << 10, 8 << 10}
	queues := rmqclient.Queues(NewTopic(t, server.Server, len(bodyBytes)), len(bodyBytes))
	count := func(i int) int64 { return int64(*backlogMiB<<20) / int64(len(queues)*bodyBytes[i]) }
	body := func(i int, offset int64) []byte {
		return bytes.Repeat(fmt.Appendf(nil, "%d/%14d", i, offset), bodyBytes[i]/16)
	}

	conns := dialMany(t, server.Broker, len(queues))
	atOnce(t, len(queues), func(i int) error {
		for offset := range count(i) {
			if _, err := conns[i].Send(queues[i], rmqclient.Message{Body: body(i, offset), Properties: rmqclient.Fields{"KEYS": strconv.FormatInt(offset, 10)}}); err != nil {
				return err
			}
		}
		return nil
	})
	require.NoError(t, server.audit())

	server.Kill() // recovery has to fit too
	server.start(t)
	conns = dialMany(t, server.Broker, len(queues))
	atOnce(t, len(queues), func(i int) error {
		for offset := int64(0); offset < count(i); {
			pulled, err := conns[i].Pull(queues[i], offset)
			if err != nil || len(pulled.Records) == 0 {
				return fmt.Errorf("%v has nothing at %d: code %d, %w", queues[i], offset, pulled.Code, err)
			}
			for _, record := range pulled.Records {
				if !bytes.Equal(record.Body, body(i, offset)) {
					return fmt.Errorf("%v has another body at %d", queues[i], offset)
				}
				offset++
			}
		}
		return nil
	})
}
