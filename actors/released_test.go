package actors_test

import (
	"archive/zip"
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/brokerconfig"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/commitlog"
	"github.com/troupemq/troupe/storage/vfs"
	"github.com/troupemq/troupe/storage/vfs/memfs"
)

var freeze = flag.Bool("freeze", false, "write the sample disks, if there are none")

// samplePath has the disks that whole nodes of the first release left: "node", with a name
// server and a broker, and the voters "n1" to "n3". Package storage has a sample of each part
// of the format. The clock is a bubble's, which always starts on the same day, so nothing expires.
const samplePath = "testdata/format1.zip"

// writeSample leaves an archive that exists as it is: it stands for the disks of those who run that release.
func writeSample(t *testing.T) {
	if _, err := os.Stat(samplePath); !*freeze || !errors.Is(err, fs.ErrNotExist) {
		return
	}
	var data bytes.Buffer
	archive := zip.NewWriter(&data)
	run(t, func(r *testNode) {
		result[*messages.Done](r.beginAt(r.registry, &messages.PutValue{Namespace: "shop", Key: "colour", Value: "grün"}))
		r.sendKeyed("a", "order-1")
		failed := result[*messages.Sent](r.begin(newSend("failed"))).LogOffsets[0]
		result[*messages.Done](r.prepareHalf("committed").end(commitIt))
		result[*messages.Done](r.prepareHalf("rolled back").end(rollItBack))
		r.prepareHalf("undecided", "UNIQ_KEY=T1")
		r.sendLater("delayed", time.Hour)
		r.limitRetries(1, 3)
		result[*messages.Done](r.begin(&messages.SendBack{Group: group, LogOffset: failed, DelayLevel: 5, Reason: "busy"}))
		result[*messages.Done](r.begin(&messages.SendBack{Group: group, LogOffset: failed, DelayLevel: -1, Reason: "hopeless"}))
		r.commit(2)
		require.True(r, r.lock("till-1"))
		require.NoError(r, r.stop())
		r.pack(archive, "node", "/")
	})
	runCluster(t, func(f *testCluster) {
		names, members := f.voters()
		names.leaderOf(members).send("replicated")
		awaitStable()
		for _, h := range members {
			h.cutOff.Store(true)
		}
		for _, h := range members {
			h.disk = h.disk.Kill()
			h.pack(archive, h.settings.Member, "/")
		}
	})
	require.NoError(t, archive.Close())
	require.NoError(t, os.WriteFile(samplePath, data.Bytes(), 0o644))
}

// pack leaves out the ballast, which is large and random, and the boot id, which another disk may share.
func (r *testNode) pack(archive *zip.Writer, disk, dir string) {
	entries, err := r.disk.List(dir)
	require.NoError(r, err)
	for _, entry := range entries {
		if name := path.Join(dir, entry.Name); entry.IsDir {
			r.pack(archive, disk, name)
		} else if entry.Name != "ballast" && entry.Name != "abort" {
			data, err := vfs.ReadFile(r.disk, name)
			require.NoError(r, err)
			file, err := archive.Create(disk + name)
			require.NoError(r, err)
			_, err = file.Write(data)
			require.NoError(r, err)
		}
	}
}

// unpack copies a disk of the sample, without some of the names in its data folder.
func unpack(t *testing.T, disk string, without []string) *memfs.FS {
	archive, err := zip.OpenReader(samplePath)
	require.NoError(t, err)
	defer archive.Close()
	copied := memfs.New()
	for _, file := range archive.File {
		if name, inside := strings.CutPrefix(file.Name, disk); inside && !slices.Contains(without, strings.Split(name, "/")[2]) {
			data, err := fs.ReadFile(archive, file.Name)
			require.NoError(t, errors.Join(err, copied.MkdirAll(path.Dir(name)), vfs.Replace(copied, name, data)))
		}
	}
	return copied
}

func withAndWithoutDerivedFiles(t *testing.T, test func(t *testing.T, without []string)) {
	writeSample(t)
	t.Run("whole", func(t *testing.T) { test(t, nil) })
	t.Run("without derived files", func(t *testing.T) { test(t, []string{"checkpoint", "consumequeue", "timers", "index", "config"}) })
}

func TestAReleasedNodeGoesOnWhereItStopped(t *testing.T) {
	withAndWithoutDerivedFiles(t, func(t *testing.T, without []string) {
		run(t, func(r *testNode) {
			r.startOn(unpack(t, "node", without))
			values := result[*messages.Values](r.beginAt(r.registry, &messages.GetValues{Namespace: "shop"}))
			require.Equal(r, map[string]string{"colour": "grün"}, values.Values)
			require.Equal(r, []string{"a", "failed", "committed"}, r.all())
			require.Equal(r, []string{"a"}, r.begin(byKey("order-1")).found())
			require.EqualValues(r, 2, r.committed())
			require.EqualValues(r, 3, result[*messages.Groups](r.begin(&messages.GetGroups{Name: new(group)})).Groups[0].MaxRetries)
			require.False(r, r.lock("till-2"))
			require.True(r, r.lock("till-1"))
			require.Equal(r, []string{"failed from orders: hopeless"}, r.failuresIn("%DLQ%billing"))
			require.Empty(r, r.failuresIn("%RETRY%billing"))

			undecided := r.undecided(false)
			require.Len(r, undecided, 1)
			require.Equal(r, "T1", undecided[0].UniqueId)
			result[*messages.Done](r.halfOf(undecided[0]).end(commitIt))
			r.clock.jump(59 * time.Minute)
			r.holdsAfter(2*time.Second, "a", "failed", "committed", "undecided")
			require.Equal(r, []string{"failed from orders: busy"}, r.failuresIn("%RETRY%billing"))
			r.holdsAfter(time.Minute, "a", "failed", "committed", "undecided", "delayed")
			require.NotContains(r, r.log.String(), "damaged")
		})
	})
}

func (r *testNode) failuresIn(name string) (found []string) {
	for _, m := range r.storedIn(name) {
		found = append(found, fmt.Sprintf("%s from %s: %s", m.Body(), m.Properties().Get("RETRY_TOPIC"), m.Properties().Get("FAILURE")))
	}
	return found
}

// Only two come back, which could not found a new group: they must know each other from their disks.
func TestAReleasedVotingGroupElectsALeader(t *testing.T) {
	withAndWithoutDerivedFiles(t, func(t *testing.T, without []string) {
		runCluster(t, func(f *testCluster) {
			names := f.nameServer()
			var members []*host
			for port := 2; port <= 3; port++ {
				h := f.newBroker(port, commitlog.Voter, 0, names)
				h.settings.Member = fmt.Sprint("n", port)
				h.settings.Peers = []brokerconfig.Peer{{Name: "n1", Address: "127.0.0.1:1"}, {Name: "n2", Address: "127.0.0.1:2"}, {Name: "n3", Address: "127.0.0.1:3"}}
				h.disk = unpack(t, h.settings.Member, without)
				members = append(members, h.startBroker())
			}
			awaitStable()
			names.leaderOf(members).send("new")
			for _, h := range members {
				h.holdsAfter(time.Second, "replicated", "new")
			}
			require.NotContains(f, f.log.String(), "damaged")
		})
	})
}
