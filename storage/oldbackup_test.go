package storage

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/troupemq/troupe/storage/datadir"
)

// oldBackupPath has a folder that release 1's troupe backup made, and that of its broker after a clean stop.
const oldBackupPath = "testdata/backup1.zip"

func TestABackupOfRelease1HasLostItsTail(t *testing.T) {
	r := unpack(t, oldBackupPath, "backup")
	r.ok(r.start())
	assert.True(t, r.store.TailLost())
}

func TestABackupOfRelease1IsKnownAfterAStartThatWasCutShort(t *testing.T) {
	r := unpack(t, oldBackupPath, "backup")
	folder, err := datadir.Claim(r.fs, testDir)
	r.ok(err)
	r.ok(folder.Release(false))
	r.ok(r.start())
	assert.True(t, r.store.TailLost())
}

func TestAnUpgradeLosesNoTail(t *testing.T) {
	r := unpack(t, oldBackupPath, "stopped")
	r.ok(r.start())
	assert.False(t, r.store.TailLost())
}
