package clusteradmin

import (
	"bytes"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/runtime"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/budget"
	"github.com/troupemq/troupe/messages/local"
	"github.com/troupemq/troupe/messages/rpc"
)

// withFound runs a test on a node of 256 MiB, whose one broker finds these records for any key after a second.
// It is busy while the count of its searches is below zero. It fails unless the budget is whole again afterwards.
func withFound(t *testing.T, records []byte, test func(r rig, memory *budget.Budget, searches *atomic.Int64)) {
	synctest.Test(t, func(t *testing.T) {
		system, log, memory := actorkit.NewSystem(runtime.Real()), slog.New(slog.DiscardHandler), budget.New(256<<20)
		spawn := func(s stub) *actor.PID {
			return system.Root.Spawn(actorkit.Props(log, func() actorkit.Actor { return s }))
		}
		var searches atomic.Int64
		broker := spawn(stub{time.Second, func(request proto.Message) proto.Message {
			if _, finds := request.(*messages.SearchMessages); finds {
				if searches.Add(1) <= 0 {
					return messages.Errorf(messages.Error_UNAVAILABLE, "busy")
				}
				return &messages.Found{Records: records}
			}
			return &messages.Topics{Topics: []*messages.Topic{{Name: "orders", ReadQueues: 1}}}
		}})
		registry := spawn(stub{answer: func(proto.Message) proto.Message {
			master := &local.Roster_Member{Node: &messages.BrokerNode{Name: "a", Address: "a:1"}}
			return &local.Roster{Groups: []*local.Roster_Group{{Name: "a", Members: []*local.Roster_Member{master}}}}
		}})
		admin := system.Root.Spawn(Props(Config{Registry: registry, Log: log, Budget: memory, Dial: func(string) *actor.PID { return broker }}))
		test(rig{t, system, admin}, memory, &searches)
		for _, pid := range []*actor.PID{admin, registry, broker} {
			require.NoError(t, actorkit.Stop(t.Context(), system, pid))
		}
		time.Sleep(time.Minute) // for the last dead letters
		require.Zero(t, memory.Waiting.UsedBytes()+memory.Replies.UsedBytes())
	})
}

var findByKey = &messages.FindLetters{Topic: "orders", Key: "k", MaxLetters: maxMessages}

func TestJobsAskForNoMoreAnswersAtOnceThanMemoryHolds(t *testing.T) {
	record := messages.AppendRecord(nil, &messages.Fields{Topic: "orders", Body: []byte("x")})
	withFound(t, record, func(r rig, memory *budget.Budget, searches *atomic.Int64) {
		var answers []<-chan error
		for range 5 {
			answers = append(answers, r.begin(findByKey))
		}
		time.Sleep(1500 * time.Millisecond)
		require.Equal(r, memory.Waiting.MostBytes()/maxFoundBytes, searches.Load())
		for _, answer := range answers {
			require.NoError(r, <-answer)
		}
	})
}

func TestAJobThatGetsNoRoomIsRefused(t *testing.T) {
	withFound(t, nil, func(r rig, memory *budget.Budget, _ *atomic.Int64) {
		memory.Waiting.Add(1 << 30)
		defer memory.Waiting.Return(1 << 30)
		require.ErrorContains(r, <-r.begin(findByKey), memory.Waiting.Name())
	})
}

func TestAListWaitsForMemoryThatIsFullForAMoment(t *testing.T) {
	record := messages.AppendRecord(nil, &messages.Fields{Topic: "orders", Body: []byte("x")})
	withFound(t, record, func(r rig, memory *budget.Budget, _ *atomic.Int64) {
		full := memory.Replies.LimitBytes()
		memory.Replies.Add(full)
		answer := r.begin(findByKey)
		time.Sleep(keepPatience)
		memory.Replies.Return(full)
		require.NoError(r, <-answer)
	})
}

func TestABusyBrokerIsAskedAgainForAMoment(t *testing.T) {
	record := messages.AppendRecord(nil, &messages.Fields{Topic: "orders", Body: []byte("x")})
	withFound(t, record, func(r rig, _ *budget.Budget, searches *atomic.Int64) {
		searches.Store(-1)
		list, err := rpc.Call[*messages.Letters](r.Context(), r.system, r.admin, findByKey)
		require.NoError(r, err)
		require.Len(r, list.Letters, 1)
		require.Empty(r, list.Missing)

		searches.Store(-100)
		list, err = rpc.Call[*messages.Letters](r.Context(), r.system, r.admin, findByKey)
		require.NoError(r, err)
		require.Equal(r, []string{"a at a:1: busy"}, list.Missing)
	})
}

func TestAListThatMemoryCannotHoldIsRefused(t *testing.T) {
	var properties messages.Properties
	for range 8000 {
		properties = append(properties, "a\x01b\x02"...)
	}
	record := messages.AppendRecord(nil, &messages.Fields{Topic: "orders", Body: []byte("x"), Properties: properties})
	withFound(t, bytes.Repeat(record, 100), func(r rig, _ *budget.Budget, _ *atomic.Int64) {
		require.ErrorContains(r, <-r.begin(findByKey), "ask for fewer messages")
		require.NoError(r, <-r.begin(&messages.FindLetters{Topic: "orders", Key: "k", MaxLetters: 5}))
	})
}

func TestAListUnpacksLittleOfItsBodiesAndSaysWhichSizesItLacks(t *testing.T) {
	// Each block of this zstd frame repeats one byte 128 Ki times.
	const blocks = 320
	frame := append([]byte{0x28, 0xB5, 0x2F, 0xFD, 0, 7 << 3}, bytes.Repeat([]byte{0x02, 0, 0x10, 'x'}, blocks-1)...)
	frame = append(frame, 0x03, 0, 0x10, 'x')
	record := messages.AppendRecord(nil, &messages.Fields{Topic: "orders", SysFlag: messages.FlagCompressed | messages.FlagZstd, Body: frame})
	withFound(t, bytes.Repeat(record, 100), func(r rig, _ *budget.Budget, _ *atomic.Int64) {
		list, err := rpc.Call[*messages.Letters](r.Context(), r.system, r.admin, findByKey)
		require.NoError(r, err)
		require.Len(r, list.Letters, 100)
		var unpacked int64
		for _, letter := range list.Letters {
			require.Equal(r, bytes.Repeat([]byte("x"), previewBytes), letter.Body)
			require.Equal(r, letter.BodyBytes != blocks<<17, letter.BodyBytesAtLeast)
			unpacked += letter.BodyBytes
		}
		require.InDelta(r, maxCountedBytes, unpacked, 100*2*freeCountedBytes)
	})
}
