package storage

import (
	"context"
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/storage/frame"
	"github.com/troupemq/troupe/storage/keyindex"
)

// bodiesUnder lists the bodies of the frames with a term, newest first.
func (r *keyRig) bodiesUnder(term keyindex.Term) (bodies []string) {
	r.ok(r.index.Snapshot().Walk(context.Background(), term, keyindex.Span{ToMS: math.MaxInt64}, func(f frame.Frame, _ int64) error {
		bodies = append(bodies, string(f.Record().Body()))
		return nil
	}))
	return bodies
}

func TestKeyFilesOfRelease1ServeClientsWhileTheyAreRenewed(t *testing.T) {
	for _, restartAfter := range []int{-1, 1, 2, 3} {
		r := &keyRig{rig: unpack(t, samplePath, "master"), limits: keyindex.Limits{Postings: 1, LogBytes: 1 << 20, Merge: 3}}
		r.ok(r.fs.RemoveAll(testDir + "/abort"))
		r.ok(r.start())
		r.ok(r.store.Log.Sync())
		for more := true; more; more = r.index.Snapshot().UnindexedBytes(r.store.Log.Applied()) > 0 {
			_, err := r.keyIndex().Extend()
			r.ok(err)
			_, err = r.index.Save()
			r.ok(err)
		}
		require.Positive(t, r.index.Snapshot().OutdatedBytes())
		for step := 0; r.index.Snapshot().OutdatedBytes() > 0; step++ {
			if step == restartAfter {
				r.index = nil
			}
			_, err := r.keyIndex().Extend()
			r.ok(err)
			_, err = r.index.Save()
			r.ok(err)
			if restartAfter < 0 {
				require.Zero(t, r.index.Snapshot().UnindexedBytes(r.store.Log.Applied()))
				require.Len(t, r.bodiesUnder(keyindex.Queued(1).Key("shared")), 3, "each once")
			}
		}
		r.catchUp()
		require.Equal(t, []int64{1553, 1780, 4189}, r.find(anyTime(1, "shared")))
		require.Equal(t, []string{"abandoned"}, r.bodiesUnder(keyindex.Held.ID("ABANDONED")))
		require.Equal(t, []string{"carried half", "carried timer"}, r.bodiesUnder(keyindex.Carried.Topic(1)))
		for _, path := range r.keyFiles() {
			require.EqualValues(t, 1, r.get(path)[73], "%s has every term", path)
		}
	}
}
