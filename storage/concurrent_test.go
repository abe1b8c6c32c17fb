package storage

import (
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestViewsAreReadWhileTheLogGrowsSyncsAndExpires(t *testing.T) {
	r := newRig(t)
	views := make(chan Queue, 8)
	var others sync.WaitGroup
	for range 3 {
		others.Go(func() {
			for view := range views {
				_, _, next, err := view.Read(Selection{Offset: view.Start(), MaxMessages: 1000, MaxBytes: 1 << 20})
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
			r.ok(r.retain(r.store.log.active().base))
		}
	}
	close(views)
	others.Wait()
	r.requireAllBut(0, r.store.Start())
	r.requireNoDamage()
}
