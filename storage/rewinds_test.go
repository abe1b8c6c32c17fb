package storage

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOnlySoManyDifferentLossesAreRemembered(t *testing.T) {
	r := newRig(t)
	for range maxRewinds + 1 {
		r.send(1)
		r.ok(r.mark())
		r.losePower(nil)
		r.losePower(nil)
	}
	r.kill()
	all, fresh := r.store.Rewinds()
	require.False(t, fresh)
	require.Len(t, all, maxRewinds)
	require.Equal(t, Rewind{orders: 4, {1, 1}: 2}, all[0])

	data := r.get(testDir + "/" + rewindsFile)
	for at := range data {
		flip(data[at:])
		require.Nil(t, decodeRewinds(data, r.store.ID()))
		flip(data[at:])
		require.Nil(t, decodeRewinds(data[:at], r.store.ID()))
	}
}

func TestALossIsKnownOnADiskTooFullToSaveIt(t *testing.T) {
	r := newRig(t)
	r.send(1)
	r.ok(r.checkpoint())
	r.fs.SetSpace(1, 1)
	r.losePower(nil)
	all, fresh := r.store.Rewinds()
	require.True(t, fresh)
	require.Equal(t, []Rewind{{orders: 2, {1, 1}: 1}}, all)
}
