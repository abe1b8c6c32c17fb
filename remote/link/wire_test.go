package link

import (
	"bytes"
	"context"
	"encoding/hex"
	"io"
	"strings"
	"testing"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/buffer"
)

func refusalIn(t testing.TB, e *messages.Envelope) *messages.Error {
	t.Helper()
	require.True(t, e.Reply)
	require.Equal(t, "troupe.v1.Error", e.Type)
	var refusal messages.Error
	require.NoError(t, proto.Unmarshal(e.Payload, &refusal))
	return &refusal
}

func packed(t testing.TB, envelopes ...envelope) []byte {
	wire, _ := newWire()
	require.NoError(t, sendParcel(wire, envelopes))
	return wire.sent[0]
}

func TestAParcelHasTheDocumentedBytes(t *testing.T) {
	e, refusal := encode(&messages.GetRoute{Topic: "t"})
	require.Nil(t, refusal)
	e.target, e.sender, e.requestID = RegistryTarget, "$1", 1
	require.Equal(t, "0a29"+"0a087265676973747279"+"12022431"+"1801"+"2a1274726f7570652e76312e476574526f757465"+"32030a0174",
		hex.EncodeToString(packed(t, e)))
}

func TestBadEnvelopesAreAnsweredAndTheStreamLivesOn(t *testing.T) {
	p := newPair(t)
	raw := dialRaw(t, p.address).open()
	for name, c := range map[string]struct {
		spoil func(*messages.Envelope)
		want  messages.Error_Code
	}{
		"unknown target":        {func(e *messages.Envelope) { e.Target = RegistryTarget }, messages.Error_NOT_SUPPORTED},
		"an actor's own id":     {func(e *messages.Envelope) { e.Target = p.broker.pid.Id }, messages.Error_NOT_SUPPORTED},
		"unknown type":          {func(e *messages.Envelope) { e.Type = "troupe.v1.Future" }, messages.Error_NOT_SUPPORTED},
		"unlisted type":         {func(e *messages.Envelope) { e.Type = "troupe.v1.DeleteTopic" }, messages.Error_NOT_SUPPORTED},
		"system message":        {func(e *messages.Envelope) { e.Type = "actor.Stop" }, messages.Error_NOT_SUPPORTED},
		"listed but not ours":   {func(e *messages.Envelope) { e.Type = "actor.PoisonPill" }, messages.Error_NOT_SUPPORTED},
		"unknown part":          {func(e *messages.Envelope) { e.Part = 9 }, messages.Error_NOT_SUPPORTED},
		"undecodable payload":   {func(e *messages.Envelope) { e.Payload = []byte{0xFF} }, messages.Error_BAD_REQUEST},
		"sender's id too large": {func(e *messages.Envelope) { e.Sender = strings.Repeat("x", maxIDBytes+1) }, messages.Error_BAD_REQUEST},
	} {
		e := wrap(5, &messages.GetOffset{})
		c.spoil(e)
		raw.send(e)
		answer := raw.next()
		require.EqualValues(t, 5, answer.RequestId, name)
		require.Equal(t, c.want, refusalIn(t, answer).Code, name)
	}

	part := &messages.Envelope{Part: messages.Envelope_MORE, Payload: make([]byte, parcelBytes)}
	for range maxPayloadBytes/parcelBytes + 1 {
		raw.send(part)
	}
	last := wrap(6, &messages.GetOffset{})
	last.Part = messages.Envelope_LAST
	raw.send(last)
	require.Contains(t, refusalIn(t, raw.next()).Text, "limit")

	raw.send(last)
	expect[*messages.GetOffset](p.broker)
	require.Empty(t, p.broker.inbox)
}

func TestOnlyAnswersToRequestsOfTheSameStreamAreTaken(t *testing.T) {
	p := newPair(t)
	raw, other := dialRaw(t, p.address).open(), dialRaw(t, p.address).open()
	raw.send(wrap(1, &messages.Heartbeat{}))
	_, member := expect[*messages.Heartbeat](p.broker)
	p.broker.ask(cleared(member), 1, &messages.GetSettings{})
	p.broker.ask(cleared(member), 2, &messages.GetSettings{})
	first, second := raw.next().RequestId, raw.next().RequestId
	reply := func(id uint64, answer proto.Message) *messages.Envelope {
		e := wrap(id, answer)
		e.Target, e.Reply = p.broker.pid.Id, true
		return e
	}

	other.send(reply(first, &messages.Done{}), wrap(0, &messages.GetOffset{}))
	expect[*messages.GetOffset](p.broker)
	raw.send(reply(99, &messages.Done{}), reply(first, &messages.Settings{}), reply(first, &messages.Done{}), reply(second, &actor.PoisonPill{}))
	answered[*messages.Settings](p.broker, 1)
	p.broker.refused(2, messages.Error_UNCERTAIN)
}

func TestOtherCallsAreRefused(t *testing.T) {
	p := newPair(t)
	raw := dialRaw(t, p.address)
	for _, method := range []string{"/troupe.v1.Link/Other", "/remote.Remoting/ListProcesses"} {
		err := raw.conn.Invoke(t.Context(), method, &messages.Parcel{}, &messages.Parcel{})
		require.Equal(t, codes.Unimplemented, status.Code(err))
	}
	p.roundTrip()
}

func TestAConnectionCarriesOneLink(t *testing.T) {
	p := newPair(t, func(l *limits) { l.flush = patience })
	raw := dialRaw(t, p.address).open()
	require.NoError(t, raw.stream.CloseSend())
	require.NoError(t, raw.stream.RecvMsg(&messages.Parcel{}))
	require.ErrorIs(t, raw.stream.RecvMsg(&messages.Parcel{}), io.EOF)
	require.Equal(t, codes.FailedPrecondition, status.Code(raw.open().stream.RecvMsg(&messages.Parcel{})))
}

func TestABrokenParcelEndsOnlyItsOwnStream(t *testing.T) {
	p := newPair(t)
	member := p.roundTrip()
	for _, parcel := range []proto.Message{&messages.Send{Records: []byte{0xFF}}, sendOf(maxParcelBytes)} {
		raw := dialRaw(t, p.address).open()
		_ = raw.stream.SendMsg(parcel) // the server may refuse it before it is all written
		var err error
		for err == nil {
			err = raw.stream.RecvMsg(&messages.Parcel{})
		}
		require.NotEqual(t, codes.DeadlineExceeded, status.Code(err))
	}
	require.True(t, member.Equal(p.roundTrip()))
}

// answering is an actor that answers everything with Done before the send returns.
type answering struct{ *probe }

func (a answering) SendUserMessage(_ *actor.PID, message any) {
	_, payload, sender := actor.UnwrapEnvelope(message)
	switch payload.(type) {
	case *messages.Send, *messages.Pull, *messages.Heartbeat, *messages.GetOffset:
	default:
		panic("a type that is not listed was delivered")
	}
	if sender != nil {
		a.answer(sender, &messages.Done{})
	}
}

func FuzzParcel(f *testing.F) {
	record := messages.AppendRecord(nil, &messages.Fields{Topic: "t", Body: []byte("b")})
	for _, envelopes := range [][]*messages.Envelope{
		{wrap(1, &messages.Send{Records: record}), wrap(0, &messages.Send{Records: record[:60]})},
		{wrap(2, &messages.Heartbeat{Client: &messages.Client{}}), wrap(3, &actor.PoisonPill{})},
		{{Part: messages.Envelope_MORE, Payload: []byte{0x18}}, wrap(4, &messages.Pull{HoldMs: 1}),
			{Part: messages.Envelope_LAST, Payload: []byte{1}, Target: BrokerTarget, Type: "troupe.v1.GetOffset", RequestId: 5}},
		{{Reply: true, RequestId: 1, Type: "troupe.v1.Done"}},
	} {
		parcel, err := proto.Marshal(&messages.Parcel{Envelopes: envelopes})
		require.NoError(f, err)
		f.Add(parcel)
	}
	hub := newHub(f)
	pid, _ := hub.system.ProcessRegistry.Add(answering{newProbe(f, hub)}, "answering")
	server := hub.NewServer(brokerTargets(pid), nil)

	f.Fuzz(func(t *testing.T, parcel []byte) {
		s := newStream(context.Background(), hub, "127.0.0.1:1", func() {})
		s.serveFor(server, nil)
		hub.mu.Lock()
		hub.register(s)
		hub.mu.Unlock()
		defer hub.forget(s)

		var asked, answers []uint64
		var read []envelope
		wire, _ := newWire()
		wire.in <- parcel
		parcels := parcelReader{transport: wire}
		err := parcels.readParcel(func(h header, encoded *buffer.Buffer) {
			if h.requestID != 0 && !h.reply && h.part != messages.Envelope_MORE {
				asked = append(asked, h.requestID)
			}
			read = append(read, envelope{header: h, payload: payload{fields: buffer.Buffer{Bytes: bytes.Clone(encoded.Bytes)}}})
			s.receive(h, encoded)
		})
		for s.out.backlog.Bytes() > 0 {
			for _, e := range s.out.take(nil) {
				answers = append(answers, e.requestID)
			}
		}
		require.Equal(t, asked, answers, "each request has one answer")
		require.Zero(t, s.inbound.Len())
		require.Zero(t, creditTaken(server))

		// What the generated code reads without unknown fields is read, and written, the same here.
		var want, got messages.Parcel
		if proto.Unmarshal(parcel, &want) != nil {
			return
		}
		size := proto.Size(&want)
		require.NoError(t, proto.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(parcel, &want))
		if size == proto.Size(&want) {
			require.NoError(t, err)
			require.NoError(t, proto.Unmarshal(packed(t, read...), &got))
			require.True(t, proto.Equal(&want, &got))
		}
	})
}
