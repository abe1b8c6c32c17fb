package actorkit

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/asynkron/protoactor-go/extensions"

	"github.com/troupemq/troupe/actors/runtime"
	"github.com/troupemq/troupe/messages"
)

var extensionID = extensions.NextExtensionID()

// extension is what NewSystem adds to protoactor's system.
type extension struct {
	runtime.Runtime
	// running knows the actors without asking them, so that one that is stuck can be shown.
	running sync.Map // id to *stats
	// failures are by the path of a row, and outlast the actors.
	failures sync.Map // string to *failures
	trace    atomic.Pointer[func(actor string, message any)]
	// lastRequestID is shared, so that an actor does not repeat the numbers of an earlier one of its name.
	lastRequestID atomic.Uint32
}

func (*extension) ExtensionID() extensions.ExtensionID { return extensionID }

func extensionOf(system *actor.ActorSystem) *extension {
	return system.Extensions.Get(extensionID).(*extension)
}

// NewSystem makes the actor system that this package's actors need. It logs nothing by itself:
// protoactor's own lines would show message bodies, and a failure is logged here with its stack.
func NewSystem(rt runtime.Runtime) *actor.ActorSystem {
	system := actor.NewActorSystem(
		actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger { return slog.New(slog.DiscardHandler) }),
		// After a dead letter a goroutine of protoactor's sleeps for this long. It touches only the discarded log.
		actor.WithDeadLetterThrottleInterval(time.Millisecond),
	)
	shrinkRegistry(system.ProcessRegistry)
	system.Extensions.Register(&extension{Runtime: rt})
	// Protoactor's own answer to a dead letter lacks the number of the request.
	system.EventStream.Subscribe(func(event any) {
		dead, ok := event.(*actor.DeadLetterEvent)
		if !ok {
			return
		}
		messages.LeaseOf(dead.Message).Release()
		if dead.Sender.GetRequestId() != 0 && !dead.Sender.Equal(dead.PID) {
			Answer(system, dead.Sender, messages.Errorf(messages.Error_UNAVAILABLE, "%s is not running", dead.PID.GetId()))
		}
	})
	return system
}

// registryBuckets is how many of protoactor's 1,024 buckets of processes are used. Each has 32 maps.
const registryBuckets = 8

// shrinkRegistry leaves a new system's registry fewer maps. A map that has once had a
// process keeps its memory, so with all of them every queue and connection left some behind.
func shrinkRegistry(registry *actor.ProcessRegistryValue) {
	all := registry.LocalPIDs.LocalPIDs
	registry.LocalPIDs = &actor.SliceMap{LocalPIDs: slices.Clone(all[:registryBuckets])}
	for _, bucket := range all[registryBuckets:] {
		if bucket.IsEmpty() {
			continue
		}
		for id, process := range bucket.Items() {
			registry.LocalPIDs.GetBucket(id).Set(id, process)
		}
	}
}

// RuntimeOf returns what a system was made on. An actor uses its Context instead.
func RuntimeOf(system *actor.ActorSystem) runtime.Runtime { return extensionOf(system).Runtime }

// Trace has a function called, inside each actor of a system, before each of its
// messages. A panic there is the actor's. nil ends that.
func Trace(system *actor.ActorSystem, trace func(actor string, message any)) {
	extensionOf(system).trace.Store(&trace)
}

// Stop ends an actor with its children, and waits for that.
func Stop(ctx context.Context, system *actor.ActorSystem, target *actor.PID) error {
	terminated := make(watcher, 1)
	pid, _ := system.ProcessRegistry.Add(terminated, "stop"+system.ProcessRegistry.NextId())
	defer system.ProcessRegistry.Remove(pid)
	process, _ := system.ProcessRegistry.Get(target)
	process.SendSystemMessage(target, &actor.Watch{Watcher: pid})
	system.Root.Stop(target)
	select {
	case <-terminated:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// watcher is a process that waits for the end of one actor.
type watcher chan struct{}

func (w watcher) SendSystemMessage(_ *actor.PID, msg any) {
	if _, ok := msg.(*actor.Terminated); ok {
		select {
		case w <- struct{}{}:
		default:
		}
	}
}

func (watcher) SendUserMessage(*actor.PID, any) {}
func (watcher) Stop(*actor.PID)                 {}
