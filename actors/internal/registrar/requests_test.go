package registrar

import (
	"log/slog"
	"testing"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/runtime"
	"github.com/troupemq/troupe/messages"
)

// passer is a registrar that only passes requests on.
type passer struct{ registrar }

func (p *passer) Receive(ctx *actorkit.Context) {
	if request, ok := ctx.Message().(proto.Message); ok && ctx.Sender() != nil {
		p.ctx = ctx
		p.passToBroker(request)
	}
}

// farActor stands for a name server in another process.
type farActor chan any

func (f farActor) SendUserMessage(_ *actor.PID, message any) {
	f <- actor.UnwrapEnvelopeMessage(message)
}
func (farActor) SendSystemMessage(*actor.PID, any) {}
func (farActor) Stop(*actor.PID)                   {}

func TestANameServerReachesTheBrokerOnlyIfAllowedAndWithWhatItsPortTakes(t *testing.T) {
	system, answers := actorkit.NewSystem(runtime.Real()), make(farActor, 1)
	defer system.Shutdown()
	system.ProcessRegistry.RegisterAddressResolver(func(*actor.PID) (actor.Process, bool) { return answers, true })
	broker := system.Root.Spawn(actor.PropsFromFunc(func(ctx actor.Context) {
		if ctx.Sender() != nil {
			ctx.Respond(&messages.Done{})
		}
	}))
	defer system.Root.Stop(broker)
	ask := func(access Access, request proto.Message) any {
		p := &passer{registrar{kept: &kept{broker: broker, access: access}}}
		pid := system.Root.Spawn(actorkit.Props(slog.New(slog.DiscardHandler), func() actorkit.Actor { return p }))
		defer system.Root.Stop(pid)
		system.Root.RequestWithCustomSender(pid, request, actor.NewPID("far", "clusteradmin"))
		return <-answers
	}
	require.IsType(t, &messages.Done{}, ask(Access{Allowed: true}, &messages.GetTopics{}))
	require.Equal(t, messages.Error_NO_PERMISSION, ask(Access{Guarded: true}, &messages.GetTopics{}).(*messages.Error).Code)
	require.Equal(t, messages.Error_NOT_SUPPORTED, ask(Access{Allowed: true}, &messages.ChangeLiveSettings{}).(*messages.Error).Code)
}
