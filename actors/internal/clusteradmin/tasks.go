package clusteradmin

import (
	"iter"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/internal/guard"
)

// fanOut is how many items one call of each works on at a time.
const fanOut = 16

// scheduler runs an actor's tasks. A task is a coroutine that stands for a chain of
// continuations: where it needs an answer it yields, the actor goes back to its mailbox, and
// the continuation of ctx.Ask resumes it. Tasks run one at a time, in a fixed order, and only
// inside the actor's turn. So they share its state and its context without locks.
type scheduler struct {
	ctx *actorkit.Context
	// onPanic is told of a task that has panicked. The tasks that wait for that one stay suspended.
	onPanic func(error)
	current *task
	ready   []*task
	live    map[*task]bool
}

// task holds the functions of iter.Pull.
type task struct {
	resume func() (struct{}, bool)
	yield  func(struct{}) bool
	stop   func()
}

// canceled is the panic that unwinds a suspended task when its actor ends.
type canceled struct{}

// startTask makes a task that is ready to run.
func (s *scheduler) startTask(work func()) {
	t := new(task)
	t.resume, t.stop = iter.Pull(func(yield func(struct{}) bool) {
		t.yield = yield
		err := guard.Run(s.ctx.Logger(), s.ctx.Self().Id, func() error {
			defer recoverCanceled()
			work()
			return nil
		})
		delete(s.live, t)
		if err != nil {
			s.onPanic(err)
		}
	})
	s.live[t] = true
	s.ready = append(s.ready, t)
}

func recoverCanceled() {
	if reason := recover(); reason != nil && reason != (canceled{}) {
		panic(reason)
	}
}

// runTasks resumes the tasks that are ready, until each has ended or waits. Only the actor calls it, never a task.
func (s *scheduler) runTasks() {
	for len(s.ready) > 0 {
		s.current, s.ready = s.ready[0], s.ready[1:]
		s.current.resume()
	}
}

// suspend returns once the current task has been made ready again.
func (s *scheduler) suspend() {
	if !s.current.yield(struct{}{}) {
		panic(canceled{})
	}
}

// cancelTasks ends every task where it waits.
func (s *scheduler) cancelTasks() {
	for t := range s.live {
		t.stop()
	}
}

// await is ctx.Ask for a task, which is suspended until the answer comes.
func (s *scheduler) await(target *actor.PID, request proto.Message, timeout time.Duration) (answer proto.Message) {
	asker := s.current
	s.ctx.Ask(target, request, timeout, func(arrived proto.Message) {
		answer = arrived
		s.ready = append(s.ready, asker)
		s.runTasks()
	})
	s.suspend()
	return answer
}

// sleep suspends the current task for a while.
func (s *scheduler) sleep(pause time.Duration) {
	sleeper := s.current
	s.ctx.After(pause, func() {
		s.ready = append(s.ready, sleeper)
		s.runTasks()
	})
	s.suspend()
}

// each works on up to fanOut items at a time, and returns the results in the items' order.
func each[Item, Result any](j *job, items []Item, work func(Item) Result) []Result {
	results := make([]Result, len(items))
	caller, next, left := j.current, 0, len(items)
	for range min(fanOut, len(items)) {
		j.startTask(func() {
			for next < len(items) {
				i := next
				next++
				results[i] = work(items[i])
				left--
				if left == 0 {
					j.ready = append(j.ready, caller)
				}
			}
		})
	}
	if left > 0 {
		j.suspend()
	}
	return results
}
