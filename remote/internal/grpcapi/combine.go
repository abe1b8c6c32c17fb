package grpcapi

import (
	"context"
	"runtime"
	"slices"
	"sync"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/remote/internal/relay"
)

var unanswered = messages.Errorf(messages.Error_UNCERTAIN, "no answer has come; the request may still take effect")

// combiner makes one request of the calls that a client has ready at the same moment, since a request
// costs a broker more than a small message or a receipt does. No call waits for others to come.
type combiner[Part, Result any] struct {
	mu sync.Mutex
	// open has the requests that take further parts.
	open []*combined[Part, Result]
}

// combined is a request with a part from each of several calls. The first of them makes it.
type combined[Part, Result any] struct {
	key   combineKey
	parts []Part
	// room is how much more it takes, in the unit of the parts' sizes.
	room int
	// done is closed once there is a result for each part, or a refusal of all.
	done    chan struct{}
	results []Result
	refusal *messages.Error
}

// combineKey is what the calls have in common, so that rights and routes hold for all of them alike.
type combineKey struct {
	caller relay.Caller
	interest
	broker string
}

// ask has a part sent, by this call or by another, and returns its result. Parts that share a request have at most limit together.
func (c *combiner[Part, Result]) ask(ctx context.Context, key combineKey, part Part, size, limit int,
	request func([]Part) ([]Result, *messages.Error),
) (none Result, _ *messages.Error) {
	shared, place := c.add(key, part, size, limit)
	if place == 0 {
		c.lead(shared, request)
	} else {
		select {
		case <-shared.done:
		case <-ctx.Done():
			return none, unanswered
		}
	}
	if shared.refusal != nil {
		return none, shared.refusal
	}
	return shared.results[place], nil
}

func (c *combiner[Part, Result]) add(key combineKey, part Part, size, limit int) (_ *combined[Part, Result], place int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	i := slices.IndexFunc(c.open, func(open *combined[Part, Result]) bool { return open.key == key && size <= open.room })
	if i < 0 {
		i = len(c.open)
		c.open = append(c.open, &combined[Part, Result]{key: key, room: limit, done: make(chan struct{}), refusal: unanswered})
	}
	shared := c.open[i]
	shared.parts = append(shared.parts, part)
	shared.room -= size
	return shared, len(shared.parts) - 1
}

func (c *combiner[Part, Result]) lead(shared *combined[Part, Result], request func([]Part) ([]Result, *messages.Error)) {
	defer close(shared.done)
	runtime.Gosched() // the calls that are ready join it
	c.close(shared)
	shared.results, shared.refusal = request(shared.parts)
}

func (c *combiner[Part, Result]) close(shared *combined[Part, Result]) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.open = slices.DeleteFunc(c.open, func(open *combined[Part, Result]) bool { return open == shared })
}
