package storage

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/consumequeue"
	"github.com/troupemq/troupe/storage/inspect"
)

// withTails completes a checkpoint as a stop does, with the queues' short tails in it.
func (r *rig) withTails(checkpoint *messages.Checkpoint, logStart int64) *messages.Checkpoint {
	for _, q := range r.allQueues() {
		r.ok(errors.Join(q.FlushLongTail(), q.Trim(logStart)))
		consumequeue.AddToCheckpoint(checkpoint, q.ID(), q.State())
		if tail := q.Tail(); tail != nil {
			checkpoint.QueueTails = append(checkpoint.QueueTails, tail)
		}
	}
	return checkpoint
}

func (r *rig) stopWith(checkpoint *messages.Checkpoint) {
	r.ok(r.store.WriteCheckpoint(checkpoint))
	r.ok(r.folder.Release(true))
}

func TestQueuesWithTailsInTheCheckpointAgreeWithWhatWasSent(t *testing.T) {
	for seed := range uint64(6) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			r, random := newRig(t), rand.New(rand.NewPCG(seed, 0))
			change := func() {
				for range random.IntN(4) {
					if random.IntN(3) == 0 {
						r.jump()
					}
					r.send(1 + random.IntN(4))
				}
			}
			r.send(1)
			for range 5 {
				change()
				if random.IntN(4) == 0 {
					r.ok(r.checkpoint())
				}
				segments := r.store.Log.Segments(0)
				logStart := segments[random.IntN(len(segments))].Start
				r.ok(r.change(r.ledger.Snapshot()...))
				checkpoint := r.followed.Checkpoint()
				change() // the queues run ahead of the checkpoint's ledger
				r.ok(r.store.WriteCheckpoint(r.withTails(checkpoint, logStart)))
				r.ok(r.store.DropBefore(logStart))

				require.Equal(t, []string{"the broker did not stop cleanly"}, r.verifiedNotes())
				r.losePower(random)
				for _, q := range r.allQueues() {
					r.requireQueueAsSent(q.ID())
				}
			}
			require.NotContains(t, r.logged.String(), "rebuilding")
		})
	}
}

// verifiedNotes requires that the store is intact.
func (r *rig) verifiedNotes() []string {
	r.fs = r.fs.Kill()
	verdict, err := inspect.Verify(r.t.Context(), r.fs, testDir)
	r.ok(err)
	require.Empty(r.t, append(verdict.Damage, verdict.Lost...))
	return verdict.Notes
}

func TestOnlyAShortTailGoesInTheCheckpoint(t *testing.T) {
	r := newRig(t)
	r.send(129) // 258 messages to orders, and 129 to the other queue
	checkpoint := r.withTails(r.followed.Checkpoint(), 0)
	require.Len(t, checkpoint.QueueTails, 1)
	require.Len(t, r.files(testDir+"/consumequeue/1"), 1)
	r.stopWith(checkpoint)
	r.losePower(nil)
	r.requireAll()
	require.Empty(t, r.logged.String())
}

func TestAQueueIsRebuiltIfTheCheckpointOrItsFileLacksEntries(t *testing.T) {
	for name, lose := range map[string]func(*rig, *messages.Checkpoint){
		"no tails, as a reader that does not know them sees it": func(_ *rig, c *messages.Checkpoint) { c.QueueTails = nil },
		"a short tail": func(_ *rig, c *messages.Checkpoint) {
			c.QueueTails[0].Entries = c.QueueTails[0].Entries[:consumequeue.EntryBytes]
		},
		"no files before the tails": func(r *rig, _ *messages.Checkpoint) { r.ok(r.fs.RemoveAll(testDir + "/consumequeue/1")) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.send(3)
			r.ok(r.checkpoint())
			r.send(3)
			checkpoint := r.withTails(r.followed.Checkpoint(), 0)
			lose(r, checkpoint)
			r.stopWith(checkpoint)
			r.kill()
			r.requireAll()
			require.Contains(t, r.logged.String(), "rebuilding")
		})
	}
}

func TestVerifyComparesTheCheckpointsTailsWithTheLog(t *testing.T) {
	r := newRig(t)
	r.send(3)
	checkpoint := r.withTails(r.followed.Checkpoint(), 0)
	flip(checkpoint.QueueTails[1].Entries[consumequeue.EntryBytes:])
	r.stopWith(checkpoint)
	damage := r.verify().Damage
	require.Len(t, damage, 1)
	require.Contains(t, damage[0], "checkpoint has queue entries that differ from the log")
}

func TestTailsDoNotGrowTheBallast(t *testing.T) {
	r := newRig(t)
	r.send(100)
	space, err := r.store.Log.Space()
	r.ok(err)
	var sizes []int64
	for _, checkpoint := range []*messages.Checkpoint{r.withTails(r.followed.Checkpoint(), 0), r.followed.Checkpoint()} {
		r.ok(r.folder.WriteCheckpoint(r.store.Log.ID(), checkpoint))
		_, fullBytes, err := r.folder.Ballast(space, r.segmentBytes)
		r.ok(err)
		sizes = append(sizes, fullBytes)
	}
	require.Equal(t, sizes[1], sizes[0])
	require.Greater(t, sizes[0], int64(256<<10))
}
