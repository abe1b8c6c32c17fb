package actorkit

import "github.com/troupemq/troupe/actors/internal/guard"

// Job is Go for work that must wait for its turn. It returns the function that
// starts the work, which any goroutine may call, once. The work has no goroutine until then.
func (c *Context) Job(work func() error, then func(error)) (start func()) {
	post, log, name, scheduler := c.poster(then), c.log, c.Self().Id, c.system.Scheduler
	return func() {
		scheduler.Go(func() {
			err := guard.Run(log, name, work)
			post(func() { then(err) })
		})
	}
}
