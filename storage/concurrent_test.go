package storage

import (
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/troupemq/troupe/storage/consumequeue"
)

func TestViewsAreReadWhileTheLogGrowsSyncsAndExpires(t *testing.T) {
	r := newRig(t)
	views := make(chan consumequeue.Queue, 8)
	var others sync.WaitGroup
	for range 3 {
		others.Go(func() {
			for view := range views {
				_, _, next, err := view.Read(consumequeue.Selection{Offset: view.Start(), MaxMessages: 1000, MaxBytes: 1 << 20})
				assert.NoError(t, err)
				assert.Equal(t, view.End(), next)
				assert.NoError(t, r.mark())
			}
		})
	}
	for i := range 300 {
		r.send(1)
		views <- *r.queue(orders)
		if i%25 == 24 {
			r.ok(r.retain(r.lastSegment().Base))
		}
	}
	close(views)
	others.Wait()
	r.requireAllBut(0, r.store.Log.Start())
	r.requireNoDamage()
}
