package storage

import (
	"io/fs"
	"log/slog"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/storage/commitlog"
	"github.com/troupemq/troupe/storage/datadir"
	"github.com/troupemq/troupe/storage/frame"
	"github.com/troupemq/troupe/storage/vfs"
	"github.com/troupemq/troupe/storage/vfs/memfs"
)

func TestARefusedFolderIsLeftAsItWas(t *testing.T) {
	for reason, prepare := range map[string]func(*rig){
		"in use by another broker": func(*rig) {},
		"cannot write": func(r *rig) {
			r.fs = r.fs.Kill()
			r.fs.SetHook(func(op memfs.Op, _ string) error {
				if op.Changes() {
					return fs.ErrPermission
				}
				return nil
			})
		},
		"has format 3": func(r *rig) {
			r.fs = r.fs.Kill()
			data := r.get(testDir + "/state")
			data[11] = 3
			be.PutUint32(data[stateSlotBytes-4:], frame.Checksum(data[:stateSlotBytes-4]))
			r.put(testDir+"/state", data)
		},
		"holds a RocketMQ store": func(r *rig) {
			r.fs = memfs.New()
			r.put(testDir+"/commitlog/"+commitlog.OffsetName(0), append([]byte{0, 0, 0, 200, 0xDA, 0xA3, 0x20, 0xA7}, make([]byte, 4088)...))
		},
		"not from the same broker": func(r *rig) {
			r.fs = r.fs.Kill()
			r.put(testDir+"/state", newRig(t).get(testDir+"/state"))
		},
	} {
		t.Run(reason, func(t *testing.T) {
			r := newRig(t)
			prepare(r)
			before := r.files("/")
			_, err := datadir.Claim(r.fs, testDir)
			require.ErrorContains(t, err, reason)
			require.ErrorContains(t, err, testDir)
			require.Equal(t, before, r.files("/"))
		})
	}
}

func TestANewNestedFolderSurvivesAPowerLoss(t *testing.T) {
	disk := memfs.New()
	_, err := datadir.Claim(disk, "/home/mq/store")
	require.NoError(t, err)
	_, err = disk.Crash(nil).List("/home/mq/store/commitlog")
	require.NoError(t, err)
}

func TestAStoreWorksOnTheRealFileSystem(t *testing.T) {
	r, dir := &rig{t: t, segmentBytes: 2048}, filepath.Join(t.TempDir(), "store")
	for round := range 3 {
		var err error
		r.folder, err = datadir.Claim(vfs.OS{}, dir)
		r.ok(err)
		_, err = datadir.Claim(vfs.OS{}, dir)
		require.ErrorContains(t, err, "in use")
		r.ok(r.open(nil))
		require.Equal(t, round == 2 && vfs.OS{}.Boot() == "", r.store.TailLost())
		r.ok(r.change(newTopic("orders", 1)))
		r.send(10)
		r.ok(r.checkpoint())
		r.requireAll()
		space, err := r.store.Log.Space()
		r.ok(err)
		require.Positive(t, space.FreeBytes)
		r.store.Close()
		r.ok(r.folder.Release(round != 1))
	}
	require.NotContains(t, r.logged.String(), "level="+slog.LevelWarn.String())
	r.requireNoDamage()
}
