package storage

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/storage/ledger"
)

func TestALostSectorThatHeldOneBitIsATornWrite(t *testing.T) {
	for padding := range sectorBytes {
		r := newRig(t)
		r.ok(r.mark())
		end := r.store.Log.End()
		r.ok(r.write(func(e *ledger.Entry) { r.add(e, orders, "a"+strings.Repeat(".", padding)) }))
		path, size := r.place(r.store.Log.End())
		if size%sectorBytes != 1 {
			continue
		}
		data := r.get(path)
		require.EqualValues(t, 1, data[size-1], "the queue's end")
		data[size-1] = 0
		r.put(path, data)
		r.kill()
		require.Equal(t, end, r.store.Log.End())
		r.requireNoDamage()
		return
	}
	t.Fatal("no entry ended one byte into a sector")
}
