package lookup

import (
	"time"

	"github.com/troupemq/troupe/messages/rpc"
)

// This file keeps one client's look-ups from holding up those of others.

const (
	// One client leaves the rest of maxReads and maxWaiting to the others.
	maxClientReads   = 3
	maxClientWaiting = 768
	// A search looks this often whether its client is still there.
	watchPause = 100 * time.Millisecond
)

func (l *lookup) countReading(client string) (count int) {
	for r := range l.reading {
		if r.client == client {
			count++
		}
	}
	return count
}

func (l *lookup) countWaiting(client string) (count int) {
	for _, r := range l.waiting {
		if r.client == client {
			count++
		}
	}
	return count
}

// nextToRead returns the oldest request that can be started of the client with the fewest under way, or nil.
func (l *lookup) nextToRead() (chosen *request) {
	fewest := maxClientReads
	for _, r := range l.waiting {
		if count := l.countReading(r.client); count < fewest && l.ready(r) {
			chosen, fewest = r, count
		}
		if fewest == 0 {
			break
		}
	}
	return chosen
}

// watch cancels a search once nobody waits for it.
func (l *lookup) watch(r *request, cancel func(), giveUpAt time.Time) {
	r.timeout = l.ctx.After(watchPause, func() {
		if l.ctx.Now().Before(giveUpAt) && rpc.Awaits(l.ctx.ActorSystem(), r.asker) {
			l.watch(r, cancel, giveUpAt)
		} else {
			cancel()
		}
	})
}
