package demo

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupemq/troupe/actors"
	"github.com/troupemq/troupe/actors/client"
	"github.com/troupemq/troupe/cmd/internal/audit"
	"github.com/troupemq/troupe/cmd/internal/sim"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
)

var supervision = Demo{
	Name:        "supervision",
	Summary:     "Kill a broker's actors, and a consumer's, under load",
	description: "One broker under load, and a consumer on a real socket. Their actors are made to panic.",
	start: func(r *run) ([]step, error) {
		n := r.Add()
		addresses, err := n.Listen()
		if err != nil {
			return nil, err
		}
		r.consumer = &consumer{nameServer: addresses.NameServer, log: slog.New(&logHandler{r.log, "consumer"})}
		kill := func(kind string, at func(any) bool, fault, outcome string) step {
			return func() error {
				r.screen.fault("%s", fault)
				system, _ := n.Broker()
				panickedAt, err := injectPanic(system, kind, at)
				if err != nil {
					return err
				}
				return r.awaitRecovery(panickedAt, "%s", outcome)
			}
		}
		const reopened = "restarted, and the store is opened again"
		return []step{
			kill("writer", is[*messages.Send], "Kill the writer as it takes a send", reopened),
			kill("flush", is[*local.Unsynced], "Kill flush, with writes that are not synced yet", reopened),
			kill("reput", is[*local.Written], "Kill reput, with an entry that is in the log and in no queue", reopened),
			kill("clean", is[any], "Kill clean, which watches the disk", "restarted alone"),
			kill("queue", is[*local.AppendQueueEntries], "Kill a queue as it is told of new messages", "restarted alone, and caught up from the log"),
			r.killPullLoop,
		}, nil
	},
}

func is[T any](message any) bool {
	_, ok := message.(T)
	return ok
}

// injectPanic makes an actor of a kind panic at its next message of some sort, and waits for the supervisor to know.
func injectPanic(system *actor.ActorSystem, kind string, at func(message any) bool) (time.Time, error) {
	var panickedAt atomic.Pointer[time.Time]
	actors.Trace(system, func(id string, message any) {
		if strings.Contains(id+"/", "/"+kind+"/") && at(message) && panickedAt.CompareAndSwap(nil, new(time.Now())) {
			panic("killed by the demo")
		}
	})
	defer actors.Trace(system, nil)
	failed := func(row *messages.Actors_Row) bool {
		return row.Kind == kind && row.LastFailureMs >= panickedAt.Load().UnixMilli()
	}
	if err := await("a restart of "+kind, func() bool {
		return panickedAt.Load() != nil && slices.ContainsFunc(actors.ListActors(system).Rows, failed)
	}); err != nil {
		return time.Time{}, err
	}
	return *panickedAt.Load(), nil
}

func (r *run) killPullLoop() error {
	r.screen.fault("Kill one of the consumer's pull loops as its messages arrive")
	panickedAt, err := injectPanic(r.consumer.client.ActorSystem(), "pull", is[*messages.Pulled])
	if err == nil {
		err = r.consumer.catchUp(r.Nodes()[0])
	}
	if err == nil {
		r.screen.healed("restarted, and pulled them again; caught up within %s", took(panickedAt))
	}
	return err
}

// consumer is the SDK, in a group of its own.
type consumer struct {
	nameServer string
	log        *slog.Logger
	client     *client.Client
	// handled has the ids of the messages that it got, and count their number with repeats.
	handled sync.Map
	count   atomic.Int64
	running sync.WaitGroup
}

func (c *consumer) start(history *audit.History) (err error) {
	const group = "shipping"
	c.client, err = client.Dial(context.Background(), c.nameServer, client.WithLogger(c.log))
	if err != nil {
		return err
	}
	c.running.Go(func() {
		err := c.client.Consume(context.Background(), group, sim.Topic, func(_ context.Context, d *client.Delivery) error {
			history.Consumed(group, []audit.Message{{ID: d.ID, Queue: int32(d.Queue.ID), Offset: d.Offset, Body: d.Body, StoreTimeMS: d.StoredAt.UnixMilli()}})
			c.count.Add(1)
			c.handled.Store(d.ID, nil)
			return nil
		}, client.FromFirst())
		c.log.Info("the consumer has ended", "error", err)
	})
	return await("the consumer's first message", func() bool { return c.count.Load() > 0 })
}

// catchUp waits until the consumer has had all that the broker has now.
func (c *consumer) catchUp(n *sim.Node) error {
	contents, err := sim.Contents(n)
	if err != nil {
		return err
	}
	missing := contents.Messages
	return await(fmt.Sprintf("the consumer to get all of %d messages", len(missing)), func() bool {
		for ; len(missing) > 0; missing = missing[1:] {
			if _, got := c.handled.Load(missing[0].ID); !got {
				return false
			}
		}
		return true
	})
}

// finish checks that the consumer has missed nothing, and ends it.
func (c *consumer) finish(r *run) error {
	defer c.close()
	if err := r.AwaitInSync(); err != nil {
		return err
	}
	return c.catchUp(r.Nodes()[0])
}

func (c *consumer) close() {
	if c.client != nil {
		_ = c.client.Close() // it fails only for a wait that ends, and this one has no end
	}
	c.running.Wait()
}
