package actors_test

import (
	"log/slog"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage"
	"github.com/troupemq/troupe/storage/commitlog"
	"github.com/troupemq/troupe/storage/datadir"
)

// release1Format is what a slave of release 1 says of the formats that it reads.
const release1Format = 0

// fetchAs asks for the master's log as a slave that reads a format.
func (r *testNode) fetchAs(slaveID int64, format uint32) {
	r.Helper()
	fetch := &messages.Fetch{Slave: &messages.BrokerNode{Name: r.settings.Name, Id: slaveID, HaAddress: "127.0.0.1:1"}, Format: format}
	shape := result[*messages.Fetched](r.beginAt(r.broker.Replica, fetch)).Shape
	fetch = &messages.Fetch{Slave: fetch.Slave, Format: format, LogId: shape.LogId, LogOffset: shape.Start}
	result[*messages.Fetched](r.beginAt(r.broker.Replica, fetch))
}

// logHasFormat2 stops the broker to look.
func (r *testNode) logHasFormat2() bool {
	r.Helper()
	require.NoError(r, r.stop())
	folder, err := datadir.Claim(r.disk, "/data")
	require.NoError(r, err)
	store, ledger, err := storage.Open(folder, storage.Options{Role: commitlog.Master, SegmentBytes: r.settings.SegmentBytes, Random: rand.Uint64, Log: slog.New(slog.DiscardHandler)}, nil)
	require.NoError(r, err)
	store.Close()
	require.NoError(r, folder.Release(true))
	r.start()
	return ledger.HasFormat2()
}

func TestAnUpgradedMasterHearsAllSlavesBeforeItRaisesTheFormat(t *testing.T) {
	run(t, func(r *testNode) {
		r.fetchAs(1, release1Format)
		r.fetchAs(2, release1Format)
		r.send("a")
		require.False(r, r.logHasFormat2())

		r.fetchAs(1, commitlog.Format)
		time.Sleep(time.Second)
		r.fetchAs(2, release1Format)
		time.Sleep(time.Minute)
		slaves := result[*messages.Replicas](r.begin(&messages.GetReplicas{})).Others
		require.Equal(r, []bool{false, true}, []bool{slaves[0].HoldsFormatBack, slaves[1].HoldsFormatBack})
		require.False(r, r.logHasFormat2(), "the upgraded slave was merely the first to come back")

		r.fetchAs(1, commitlog.Format)
		r.fetchAs(2, commitlog.Format)
		time.Sleep(time.Minute)
		require.True(r, r.logHasFormat2())
	})
}
