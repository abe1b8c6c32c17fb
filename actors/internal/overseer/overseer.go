// Package overseer is the actor, beside a name registry, that answers what an
// operator asks of a whole cluster. It knows the brokers only as any client does.
package overseer

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/kit"
	"github.com/troupemq/troupe/actors/internal/unpack"
	"github.com/troupemq/troupe/messages"
)

const (
	maxSurveys = 32
	// A survey is given up after this long.
	surveyTime = time.Minute

	samplePause = 10 * time.Second
	historyTime = time.Hour
	// A broker name that has left the routes is missed for this long, and then taken to be retired.
	missedTime = time.Hour
	// In a large cluster, sampling takes no more than one part in this many of the time.
	sampleShare = 50
)

// Config is what an overseer starts with.
type Config struct {
	Registry *actor.PID
	// Dial addresses the broker that has an address in the routes.
	Dial func(address string) *actor.PID
	Log  *slog.Logger
}

// Props describe the overseer.
func Props(config Config) *actor.Props {
	kept := &kept{Config: config, unpacker: unpack.New(), seen: map[string]sighting{}}
	return kit.Props(config.Log, func() kit.Actor { return &overseer{kept: kept} }, kit.TopLevel)
}

// kept is the part of the overseer that outlives a restart.
type kept struct {
	Config
	unpacker *unpack.Unpacker
	history  []*messages.Overview_Sample
	// seen is by address.
	seen map[string]sighting
}

// sighting is when a broker was last in the routes.
type sighting struct {
	*broker
	at time.Time
}

// overseer owns the history that the console's charts show, and the brokers seen lately.
// It takes the requests in overseer.proto, and runs a survey for each outside the actor.
// A restart keeps what it owns, ends the surveys and answers their requests UNCERTAIN.
type overseer struct {
	*kept
	ctx     *kit.Context
	life    context.Context
	end     context.CancelFunc
	owed    kit.Debts
	running int
	// redriving has the groups whose dead letters are being redriven, which two must not do at once.
	redriving map[string]bool
}

func (o *overseer) Receive(ctx *kit.Context) {
	o.ctx = ctx
	switch msg := ctx.Message().(type) {
	case *actor.Started:
		o.life, o.end = context.WithCancel(context.Background())
		o.redriving = map[string]bool{}
		ctx.After(samplePause, o.sample)
	case *actor.Restarting, *actor.Stopping:
		o.end()
		o.owed.Abandon(ctx)
	case *actor.DeadLetterResponse:
	case *messages.Redrive:
		answer := o.owed.Take(ctx)
		if o.redriving[msg.Group] {
			answer(messages.Errorf(messages.Error_UNAVAILABLE, "the dead letters of group %.300q are being redriven already", msg.Group))
			return
		}
		o.redriving[msg.Group] = true
		o.run(msg, func(result proto.Message) {
			delete(o.redriving, msg.Group)
			answer(result)
		})
	case proto.Message:
		o.run(msg, o.owed.Take(ctx))
	}
}

func (o *overseer) run(request proto.Message, then func(proto.Message)) {
	if o.running >= maxSurveys {
		then(messages.Errorf(messages.Error_UNAVAILABLE, "the name server is answering %d requests of operators, which is the limit", maxSurveys))
		return
	}
	o.running++
	life, end := context.WithTimeout(o.life, surveyTime)
	maps.DeleteFunc(o.seen, func(_ string, last sighting) bool { return time.Since(last.at) > missedTime })
	began, s := time.Now(), &survey{Config: o.Config, life: life, system: o.ctx.ActorSystem(), unpacker: o.unpacker,
		history: slices.Clip(o.history), seen: slices.Collect(maps.Values(o.seen))}
	var result proto.Message
	o.ctx.Go(func() (err error) {
		defer end()
		result, err = s.answer(request)
		return err
	}, func(err error) {
		for _, b := range s.nodes {
			if o.seen[b.address].at.Before(began) {
				o.seen[b.address] = sighting{b, began}
			}
		}
		if o.running--; err != nil {
			result = messages.AsError(err)
		}
		then(result)
	})
}

func (o *overseer) sample() {
	began := time.Now()
	o.run(&messages.GetOverview{}, func(result proto.Message) {
		if overview, ok := result.(*messages.Overview); ok {
			from := time.Now().Add(-historyTime).UnixMilli()
			o.history = slices.DeleteFunc(overview.History, func(sample *messages.Overview_Sample) bool { return sample.TimeMs < from })
		}
		o.ctx.After(min(max(samplePause, sampleShare*time.Since(began)), historyTime/12), o.sample)
	})
}

func (s *survey) answer(request proto.Message) (proto.Message, error) {
	if err := s.findBrokers(); err != nil {
		return nil, err
	}
	switch msg := request.(type) {
	case *messages.GetOverview:
		return s.overview(), nil
	case *messages.ShowActors:
		return s.actors(msg.Address)
	case *messages.Diagnose:
		return s.diagnose(), nil
	case *messages.ListTopics:
		return s.listTopics(msg), nil
	case *messages.ShowTopic:
		return s.showTopic(msg.Name)
	case *messages.SaveTopic:
		return s.saveTopic(msg)
	case *messages.DropTopic:
		return s.dropTopic(msg.Name)
	case *messages.ListGroups:
		return s.listGroups(msg), nil
	case *messages.ShowGroup:
		return s.showGroup(msg.Name)
	case *messages.ResetGroup:
		return s.resetGroup(msg)
	case *messages.DropGroup:
		return s.dropGroup(msg.Name)
	case *messages.FindLetters:
		return s.findLetters(msg)
	case *messages.ShowLetter:
		return s.showLetter(msg)
	case *messages.SendLetter:
		return s.sendLetter(msg)
	case *messages.ListDeadLetters:
		return s.listDeadLetters(msg)
	case *messages.Redrive:
		return s.redrive(msg)
	case *messages.ListTimers:
		return s.listTimers(msg), nil
	case *messages.ListUndecided:
		return s.listUndecided(msg), nil
	case *messages.Settle:
		return s.settle(msg)
	}
	return nil, messages.Errorf(messages.Error_NOT_SUPPORTED, "%s is not supported by the overseer", proto.MessageName(request))
}
