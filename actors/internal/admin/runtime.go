package admin

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/catalog"
	"github.com/troupemq/troupe/actors/internal/meters"
	"github.com/troupemq/troupe/actors/internal/view"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/vfs"
)

const (
	// timersTimeout is short, since the other figures matter most when something is stuck.
	timersTimeout = time.Second
	listedDamage  = 10
)

func (a *admin) traffic(msg *messages.GetTraffic) proto.Message {
	topic, group := a.view.Topics.Get(msg.Topic), a.view.Group(msg.Group)
	switch {
	case topic == nil:
		return catalog.NoTopic(msg.Topic)
	case msg.Group == "":
		return a.sampler.storedIn(topic)
	case group == nil:
		return catalog.NoGroup(msg.Group)
	}
	return a.sampler.pulledBy(group, msg.Topic)
}

func (j *job) runtime() {
	j.sampler.readAll()
	store := j.view.Opened().Reader
	figures := &messages.Runtime{StartedMs: j.started.UnixMilli(), NowMs: j.view.Now().UnixMilli(),
		Stored: j.sampler.totals(&j.sampler.stored), Pulled: j.sampler.totals(&j.sampler.pulled),
		LogStart: store.Log.Start(), LogSynced: store.Log.Synced(), LogEnd: store.Log.End(),
		RetentionMs: j.view.Settings().Retention.Milliseconds(), Damage: store.Log.Losses(listedDamage)}
	figures.Fault = strings.ToValidUTF8(cmp.Or(j.view.StoreFault(), j.view.Disk().NoRoom), "?")
	figures.OnlyFull = figures.Fault != "" && j.view.StoreFault() == ""
	figures.SpaceHolders, figures.ForcedLosses = j.view.Disk().SpaceHolders, j.view.RecentForcedLosses()
	figures.BrokerPermission = new(j.view.Settings().Permission)
	figures.Oversized = j.view.Meters.Oversized.List()
	for range j.view.Topics.All() {
		figures.Topics++
	}
	for _, group := range j.view.Groups.All() {
		if group.Config != nil {
			figures.Groups++
		}
	}
	var space vfs.Space
	j.ctx.Go(func() (err error) {
		space, err = store.Log.Space()
		return err
	}, func(err error) {
		if err == nil {
			figures.DiskBytes, figures.DiskFreeBytes = space.TotalBytes, space.FreeBytes
		}
		j.ctx.Ask(j.router, &messages.GetTimers{}, timersTimeout, func(answer proto.Message) {
			if timers, ok := answer.(*messages.Timers); ok {
				figures.TimersPending, figures.TimersOverdueMs = &timers.Pending, timers.OverdueMs
			}
			j.findOldest(figures, func() {
				figures.FirstTimeMs = j.oldest.timeMS
				j.finish(figures)
			})
		})
	})
}

// oldestMessage is the store time of the oldest message. Finding it takes a question to every
// queue, so it is kept until that message goes or, if there is none, until one comes.
type oldestMessage struct {
	timeMS int64
	// generation is that of the message's topic.
	generation uint32
	// The figures that it was found for.
	logStart, queued int64
	known            bool
}

func (j *job) findOldest(figures *messages.Runtime, then func()) {
	found := oldestMessage{logStart: figures.LogStart, queued: j.view.Meters.Queued.Load(), known: true}
	last := j.oldest
	stillNone := last.timeMS == 0 && last.queued == found.queued
	stillThere := last.timeMS > 0 && j.view.Generations.Get(last.generation) != nil
	if last.known && last.logStart == found.logStart && (stillNone || stillThere) {
		then()
		return
	}
	type queue struct {
		topic *messages.Topic
		id    int32
	}
	var queues []queue
	for _, topic := range j.view.Topics.Sorted() {
		for id := range topic.Queues {
			queues = append(queues, queue{topic.Config, int32(id)})
		}
	}
	each(len(queues), func(i int, done func()) {
		q := queues[i]
		j.ctx.Ask(j.router, &messages.GetQueue{Topic: q.topic.Name, QueueId: q.id, WithTimes: true}, askTimeout, func(answer proto.Message) {
			state, ok := answer.(*messages.QueueState)
			if first := state.GetFirstTimeMs(); first > 0 && (found.timeMS == 0 || first < found.timeMS) {
				found.timeMS, found.generation = first, q.topic.Generation
			}
			found.known = found.known && ok
			done()
		})
	}, func() {
		j.oldest = found
		then()
	})
}

// readMeters reads the meters for /metrics. It lists the oldest topics, so that those
// under the cap stay the same from one reading to the next.
func readMeters(v *view.View, maxRows int) *messages.Meters {
	reading := &messages.Meters{Send: v.Meters.SendTime.Read(), Sync: v.Meters.SyncTime.Read(), Replication: v.Meters.ReplicationTime.Read(),
		Repeats: v.Meters.Repeats.Load(), WindowReachMs: v.Meters.WindowReachMS.Load()}
	generations := map[string]uint32{}
	add := func(flows *[]*messages.Meters_Flow, topic *view.Topic, group string, meter *meters.Traffic) {
		if count := meter.Messages.Load(); count > 0 && topic != nil {
			generations[topic.Config.Name] = topic.Config.Generation
			*flows = append(*flows, &messages.Meters_Flow{Topic: topic.Config.Name, Group: group, Messages: count, Bytes: meter.Bytes.Load()})
		}
	}
	for _, topic := range v.Topics.All() {
		add(&reading.Stored, topic, "", topic.Stored)
	}
	for name, group := range consumerGroups(v) {
		for topic, meter := range group.Meters.Pulled.All() {
			add(&reading.Pulled, v.Topics.Get(topic), name, meter)
		}
	}
	for _, flows := range []*[]*messages.Meters_Flow{&reading.Stored, &reading.Pulled} {
		slices.SortFunc(*flows, func(a, b *messages.Meters_Flow) int {
			return cmp.Or(cmp.Compare(generations[a.Topic], generations[b.Topic]), cmp.Compare(a.Group, b.Group))
		})
		*flows = (*flows)[:min(len(*flows), max(maxRows, 0))]
	}
	return reading
}
