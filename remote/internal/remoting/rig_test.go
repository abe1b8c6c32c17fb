package remoting

import (
	"bufio"
	"context"
	"encoding/binary"
	"encoding/json"
	"io"
	"log/slog"
	"maps"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/remote/internal/remoting/translate"
	"github.com/troupemq/troupe/remote/internal/wire"
)

const patience = 10 * time.Second

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// rig is a gateway in front of a fake target, whose part the test plays.
type rig struct {
	t            testing.TB
	system       *actor.ActorSystem
	gateway      *Gateway
	listener     net.Listener
	asked        chan asked
	drain, abort context.CancelFunc
	dial         func() *client
	serving      sync.WaitGroup
	// panicNext makes a connection panic instead of taking its next message.
	panicNext atomic.Bool
}

type asked struct {
	msg    proto.Message
	sender *actor.PID
}

func newRig(t testing.TB, codes translate.Codes, tune ...func(*Config)) *rig {
	log := slog.New(slog.DiscardHandler)
	g := &rig{t: t, asked: make(chan asked, 1<<18)}
	g.system = actor.NewActorSystem(actor.WithDeadLetterThrottleInterval(time.Millisecond), actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger { return log }))
	target := g.system.Root.Spawn(actor.PropsFromFunc(func(ctx actor.Context) {
		if msg, ok := ctx.Message().(proto.Message); ok && ctx.Sender() != nil {
			g.asked <- asked{msg, ctx.Sender()}
		}
	}))
	saboteur := actor.WithReceiverMiddleware(func(next actor.ReceiverFunc) actor.ReceiverFunc {
		return func(ctx actor.ReceiverContext, envelope *actor.MessageEnvelope) {
			if g.panicNext.CompareAndSwap(true, false) {
				panic("injected")
			}
			next(ctx, envelope)
		}
	})
	cfg := Config{System: g.system, Target: target, Codes: codes, Limits: DefaultLimits(), Log: log}
	cfg.Spawn = func(name string, producer actor.Producer) *actor.PID {
		return g.system.Root.SpawnPrefix(actor.PropsFromProducer(producer, saboteur), name)
	}
	for _, change := range tune {
		change(&cfg)
	}
	g.gateway = New(cfg)

	var err error
	g.listener, err = net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	var drain, abort context.Context
	drain, g.drain = context.WithCancel(context.Background())
	abort, g.abort = context.WithCancel(context.Background())
	g.dial = func() *client {
		conn, err := net.Dial("tcp", g.listener.Addr().String())
		require.NoError(t, err)
		socket, err := g.listener.Accept()
		require.NoError(t, err)
		g.serving.Go(func() { g.gateway.Serve(drain, abort, socket, nil, false) })
		t.Cleanup(func() { conn.Close() })
		return &client{t: t, Conn: conn, in: bufio.NewReaderSize(conn, 64<<10)}
	}
	t.Cleanup(func() {
		g.drain()
		g.abort()
		g.serving.Wait()
		g.listener.Close()
		g.system.Shutdown()
		require.Zero(t, g.gateway.credits.UsedBytes(), "send credit was not returned")
		for _, share := range g.gateway.Budget.Shares() {
			require.Zero(t, share.UsedBytes(), "the memory for %s was not returned", share.Name())
		}
	})
	return g
}

// next waits for the next request to reach the target.
func (g *rig) next() asked {
	g.t.Helper()
	select {
	case a := <-g.asked:
		return a
	case <-time.After(patience):
		g.t.Fatal("no request reached the target")
		return asked{}
	}
}

func (g *rig) answer(a asked, answer proto.Message) {
	g.system.Root.RequestWithCustomSender(a.sender, answer, a.sender)
}

// stored is the answer of a broker that puts record i at offset 100+i.
func stored(send *messages.Send) *messages.Sent {
	var count int
	for _, size := range send.Batches {
		count += int(size)
	}
	sent := &messages.Sent{
		QueueIds: make([]int32, count), QueueOffsets: make([]int64, count), LogOffsets: make([]int64, count),
		StoreHost: "127.0.0.1:10911", Region: "DefaultRegion", TraceOn: true,
	}
	for i := range count {
		sent.QueueIds[i], sent.QueueOffsets[i], sent.LogOffsets[i] = 3, int64(100+i), int64(4096+i)
	}
	return sent
}

func (g *rig) store(a asked) { g.answer(a, stored(a.msg.(*messages.Send))) }

func (g *rig) alive(session *actor.PID) bool {
	_, ok := g.system.ProcessRegistry.GetLocal(session.Id)
	return ok
}

func eventually(t *testing.T, condition func() bool) {
	t.Helper()
	require.Eventually(t, condition, patience, time.Millisecond)
}

type fields = map[string]string

func with(base, changes fields) fields {
	merged := maps.Clone(base)
	maps.Copy(merged, changes)
	return merged
}

// frame is a frame as a client sees it. JSON goes through encoding/json.
type frame struct {
	Code     int32  `json:"code"`
	Fields   fields `json:"extFields"`
	Flag     int32  `json:"flag"`
	Language string `json:"language,omitempty"`
	Opaque   int32  `json:"opaque"`
	Remark   string `json:"remark,omitempty"`
	Version  int32  `json:"version"`
	body     string
	encoding wire.Encoding
}

func (f frame) bytes() []byte {
	if f.encoding == wire.Binary {
		var b wire.Builder
		b.Begin(nil, wire.Binary, f.Code, f.Opaque, f.Flag, "")
		for name, value := range f.Fields {
			b.Text(name, value)
		}
		return append(b.End(len(f.body)), f.body...)
	}
	header, _ := json.Marshal(f)
	out := binary.BigEndian.AppendUint32(nil, uint32(4+len(header)+len(f.body)))
	out = binary.BigEndian.AppendUint32(out, uint32(len(header)))
	return append(append(out, header...), f.body...)
}

type client struct {
	net.Conn
	t  testing.TB
	in *bufio.Reader
}

// send writes the frames in one write.
func (c *client) send(frames ...frame) {
	c.t.Helper()
	var out []byte
	for _, f := range frames {
		out = append(out, f.bytes()...)
	}
	_, err := c.Write(out)
	require.NoError(c.t, err)
}

func (c *client) receive() frame {
	c.t.Helper()
	require.NoError(c.t, c.SetReadDeadline(time.Now().Add(patience)))
	prefix, err := c.in.Peek(8)
	require.NoError(c.t, err)
	data := make([]byte, 4+binary.BigEndian.Uint32(prefix))
	_, err = io.ReadFull(c.in, data)
	require.NoError(c.t, err)
	end := 8 + binary.BigEndian.Uint32(data[4:])&0xFFFFFF
	f := frame{body: string(data[end:]), encoding: wire.Encoding(data[4]), Fields: fields{}}
	if f.encoding == wire.JSON {
		require.NoError(c.t, json.Unmarshal(data[8:end], &f))
		return f
	}
	var parsed wire.Frame
	_, err = parsed.Parse(data)
	require.NoError(c.t, err)
	f.Code, f.Flag, f.Opaque, f.Version, f.Remark = parsed.Code, parsed.Flag, parsed.Opaque, parsed.Version, string(parsed.Remark)
	for _, field := range parsed.Fields {
		f.Fields[string(field.Name)] = string(field.Value)
	}
	return f
}

// expect requires the next frame to be this reply.
func (c *client) expect(opaque, code int32) frame {
	c.t.Helper()
	f := c.receive()
	require.Equal(c.t, [2]int32{opaque, code}, [2]int32{f.Opaque, f.Code}, "opaque and code; remark %q", f.Remark)
	return f
}

// barrier returns once the connection has handled all earlier frames, and
// requires that no other reply came first.
func (c *client) barrier() {
	c.t.Helper()
	c.send(frame{Code: 9999, Opaque: -1})
	c.expect(-1, 3)
}

func (c *client) expectClosed() {
	c.t.Helper()
	require.NoError(c.t, c.SetReadDeadline(time.Now().Add(patience)))
	_, err := c.in.ReadByte()
	require.ErrorIs(c.t, err, io.EOF)
}

func requireProto(t *testing.T, want, got proto.Message) {
	t.Helper()
	require.True(t, proto.Equal(want, got), "want %T %v\n got %T %v", want, want, got, got)
}

var (
	sendFrameFields = fields{
		"a": "shop", "b": "orders", "c": "TBW102", "d": "4", "e": "3", "f": "0", "g": "1700000000000", "h": "9",
		"i": "TAGS\x01A\x02WAIT\x01true", "j": "2", "k": "false", "m": "false", "n": "broker-a",
	}
	queueFields = fields{"consumerGroup": "billing", "topic": "orders", "queueId": "3"}
	pullFields  = with(queueFields, fields{
		"queueOffset": "7", "maxMsgNums": "32", "sysFlag": "0", "commitOffset": "5", "suspendTimeoutMillis": "15000",
		"subVersion": "11", "subscription": "a > 1", "expressionType": "SQL92",
	})
)

func sendOf(opaque int32, body string, changes fields) frame {
	return frame{Code: 310, Opaque: opaque, Version: 409, Fields: with(sendFrameFields, changes), body: body}
}

func heldPull(opaque int32) frame {
	return frame{Code: 11, Opaque: opaque, Fields: with(pullFields, fields{"sysFlag": "2"})}
}

func maxOffsetOf(opaque int32) frame { return frame{Code: 30, Opaque: opaque, Fields: queueFields} }
