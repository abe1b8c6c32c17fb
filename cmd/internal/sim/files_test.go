package sim_test

import (
	"fmt"
	"math"
	"path"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/audit"
	"github.com/troupemq/troupe/cmd/internal/sim"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/inspect"
	"github.com/troupemq/troupe/storage/vfs"
	"github.com/troupemq/troupe/storage/vfs/memfs"
)

// This many timers leave memory for a file.
const timersInARun = 16384

// harms give what is left of a file, which is nil if it is deleted.
var harms = map[string]func(data []byte) []byte{
	"deleted":   func([]byte) []byte { return nil },
	"truncated": func(data []byte) []byte { return data[:len(data)/2] },
	"zeroed":    func(data []byte) []byte { return make([]byte, len(data)) },
	"flipped": func(data []byte) []byte {
		flipped := append([]byte{}, data...)
		if len(data) > 0 {
			flipped[len(data)/2] ^= 0x10
		}
		return flipped
	},
}

// sample lists, under dir, every file of the top folder and the first and last of each other one.
func (s *scenario) sample(disk *memfs.FS, dir string) (files []string) {
	entries, err := disk.List(dir)
	s.ok(err)
	for i, entry := range entries {
		switch name := path.Join(dir, entry.Name); {
		case entry.IsDir:
			files = append(files, s.sample(disk, name)...)
		case dir == sim.DataDir || i == 0 || i == len(entries)-1 && strings.HasSuffix(dir, "commitlog"):
			files = append(files, name)
		}
	}
	return files
}

// damaged lists the load's messages in a segment whose bytes are not as they were.
func (s *scenario) damaged(disk *memfs.FS, segment string, before, after []byte) (ids []string) {
	const headerBytes = 40
	at := int64(headerBytes)
	s.ok(inspect.Dump(s.Context(), disk, segment, 0, math.MaxInt64, func(item *inspect.Item) error {
		if end := at + item.Bytes; item.Message != nil && (end > int64(len(after)) || string(before[at:end]) != string(after[at:end])) {
			ids = append(ids, audit.MessageOf(item.Message).ID)
		}
		at += item.Bytes
		return nil
	}))
	return ids
}

func TestAnyOneFileMayBeDamagedAndAnyUnknownFileAdded(t *testing.T) {
	simulate(t, 1, func(s *scenario) {
		n := s.loneBroker(false, sim.Mix{BodyBytes: 1000})
		s.sendTo(n, "keyed", 1, messages.PropertyKeys, "needle")
		s.sendTo(n, "keyed", 20, messages.PropertyKeys, strings.Repeat("x ", 15_000))
		time.Sleep(2 * time.Second)
		s.requireCleanAudit(strict)
		s.sendTo(n, "later", timersInARun, messages.PropertyDeliverMS, fmt.Sprint(time.Now().Add(24*time.Hour).UnixMilli()))
		s.ok(n.Stop())
		sound := n.Disk

		// try starts on the disk as it is now, and audits the broker.
		try := func(what string, allowed audit.Allowance, logIsHarmed bool) {
			verdict, err := inspect.Verify(s.Context(), n.Disk, sim.DataDir)
			require.NoError(s, err, what)
			require.Equal(s, logIsHarmed, len(verdict.Damage) > 0, "%s: %v", what, verdict)
			logged := len(s.log.String())
			require.NoError(s, n.Start(), what)
			report := s.load.History.Audit(allowed, s.contents(n))
			require.True(s, report.Clean(), "%s: %v", what, report)
			require.Empty(s, whyRefused(n), what)
			if !logIsHarmed {
				require.True(s, sim.Await(time.Minute, func() bool {
					found, _ := sim.Ask[*messages.Found](n, &messages.FindMessages{Topic: "keyed", Key: "needle"})
					return len(found.GetRecords()) > 0
				}), what)
				if strings.Contains(what, "timers/") {
					n.SetClock(24 * time.Hour)
					s.ok(s.AwaitInSync())
					n.SetClock(-24 * time.Hour)
					require.EqualValues(s, timersInARun, ask[*messages.QueueState](s, n, &messages.GetQueue{Topic: "later"}).Messages(), what)
				} else {
					require.Len(s, ask[*messages.Timers](s, n, &messages.GetTimers{MaxTimers: 1}).Next, 1, what)
				}
				require.NotContains(s, s.log.String()[logged:], "level=ERROR", what)
			} else if report.Damaged > 0 || !strings.HasSuffix(what, "flipped") { // one bad record is found when it is read
				require.Contains(s, s.log.String()[logged:], "the commit log is damaged", what)
			}
			n.Kill()
			time.Sleep(2 * time.Minute) // until the killed process has logged its last
		}

		files := s.sample(sound, sim.DataDir)
		for _, folder := range []string{"commitlog", "consumequeue", "config", "index", "timers"} {
			require.Contains(s, strings.Join(files, " "), sim.DataDir+"/"+folder+"/")
		}
		for _, file := range files {
			for how, harm := range harms {
				n.Disk = sound.Kill()
				before, err := vfs.ReadFile(n.Disk, file)
				s.ok(err)
				after, allowed, isSegment := harm(before), strict, strings.Contains(file, "commitlog")
				if isSegment {
					allowed.Damaged = s.damaged(n.Disk, file, before, after)
				}
				if after == nil {
					s.ok(n.Disk.RemoveAll(file))
				} else {
					s.ok(vfs.Replace(n.Disk, file, after))
				}
				try(file+" "+how, allowed, isSegment)
			}
		}

		n.Disk = sound.Kill()
		for _, file := range files {
			for _, name := range []string{"notes.txt", "00000000000000000777", "0-00000000000000300000", "00000000000000000000-00000000000000000777"} {
				s.ok(vfs.Replace(n.Disk, path.Join(path.Dir(file), name), []byte("a stray file")))
			}
		}
		try("strays in timers/ and everywhere else", strict, false)
	})
}
