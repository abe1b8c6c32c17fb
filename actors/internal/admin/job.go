package admin

import (
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/kit"
)

const (
	// patience bounds a wait for another actor or a client. It is less than the ten
	// seconds that a connection waits, so that the tool learns the reason.
	patience = 8 * time.Second
	// window bounds the steps that one loop has under way, so that a request for many
	// queues does not crowd out the consumers' reads.
	window = 16
)

// job is one request on its way to its answer. Once it has that, its steps end.
type job struct {
	*admin
	asker    *actor.PID
	finished bool
}

func (j *job) finish(answer proto.Message) {
	if !j.finished {
		j.finished = true
		delete(j.jobs, j)
		j.ctx.Answer(j.asker, answer)
	}
}

// finishAs makes a client's answer the job's, if it has the type that was asked for.
func finishAs[T proto.Message](j *job) func(proto.Message) {
	return func(answer proto.Message) {
		if _, refusal := kit.As[T](answer); refusal != nil {
			answer = refusal
		}
		j.finish(answer)
	}
}

// ask goes on with the broker's answer. An error becomes the job's answer.
func ask[T proto.Message](j *job, request proto.Message, then func(T)) {
	j.ctx.Ask(j.Broker, request, patience, func(answer proto.Message) {
		if result, refusal := kit.As[T](answer); refusal != nil {
			j.finish(refusal)
		} else if !j.finished {
			then(result)
		}
	})
}

// each starts a step for every item, a window at a time, and calls then when all are
// done. A step must ask something before it calls done.
func each[T any](items []T, step func(item T, done func()), then func()) {
	if len(items) == 0 {
		then()
		return
	}
	started, left := 0, len(items)
	var done func()
	start := func() {
		started++
		step(items[started-1], done)
	}
	done = func() {
		if left--; left == 0 {
			then()
		} else if started < len(items) {
			start()
		}
	}
	for range min(window, len(items)) {
		start()
	}
}
