package storage

import (
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/storage/ledger"
	"github.com/troupemq/troupe/storage/vfs/memfs"
)

// countReads counts the reads of files from now on.
func (r *rig) countReads() *int {
	reads := new(int)
	r.fs.SetHook(func(op memfs.Op, _ string) error {
		if op == memfs.Read {
			*reads++
		}
		return nil
	})
	return reads
}

func TestListingTheTimersToCarryReadsOnlyTheirRunsAndEachOnce(t *testing.T) {
	r := newRig(t)
	const runs, carried = 60, 20
	var stored [][]ledger.Timer
	for i := range int64(runs) {
		stored = append(stored, r.storeTimers(900-i, 500+i, 100+i))
		r.store.Timers.Flush()
	}
	reads, logStart := r.countReads(), stored[carried][0].LogOffset
	var listed []ledger.Timer
	for end := int64(0); end < logStart; r.store.Timers.Carried(end) {
		timers, listEnd, err := r.store.Timers.Oldest(logStart)
		r.ok(err)
		require.LessOrEqual(t, len(timers), len(stored[0]))
		listed, end = append(listed, timers...), listEnd
	}
	require.Equal(t, slices.Concat(stored[:carried]...), listed)
	require.Equal(t, carried, *reads)
}

func TestTimersThatLieTogetherAreReadInOnePiece(t *testing.T) {
	r := newRig(t)
	timers := r.storeTimers(slices.Repeat([]int64{5}, 500)...)
	want, err := r.store.ReadTimers(timers, math.MaxInt)
	r.ok(err)
	reads := r.countReads()
	have, err := r.store.ScanTimers(timers, math.MaxInt)
	r.ok(err)
	require.Equal(t, want, have)
	require.Equal(t, 1, *reads)
}

func TestAScanOfTimersGivesADamagedOneNoRecord(t *testing.T) {
	r := newRig(t)
	const damaged = 100
	timers := r.storeTimers(slices.Repeat([]int64{5}, 300)...)
	r.flipInPlace(timers[damaged].LogOffset + 40)
	for done := 0; done < len(timers); {
		batch, err := r.store.ScanTimers(timers[done:], math.MaxInt)
		r.ok(err)
		require.NotEmpty(t, batch)
		for _, pending := range batch {
			require.Equal(t, timers[done].Handle, pending.Handle)
			require.Equal(t, done == damaged, len(pending.Record) == 0)
			done++
		}
	}
}

func TestARunIsSyncedOnceAndOnlyByACheckpoint(t *testing.T) {
	r := newRig(t)
	want, syncs := r.storeTimers(1, 2, 3), 0
	r.fs.SetHook(func(op memfs.Op, path string) error {
		if op == memfs.Sync && strings.HasPrefix(path, testTimerDir) {
			syncs++
		}
		return nil
	})
	r.store.Timers.Flush()
	require.Zero(t, syncs)
	r.ok(r.checkpointTimers())
	r.ok(r.checkpointTimers())
	require.Equal(t, 1, syncs)
	r.losePower(nil)
	require.Equal(t, want, r.nextTimers(10, 10))
	require.NotContains(t, r.logged.String(), "damaged")
}
