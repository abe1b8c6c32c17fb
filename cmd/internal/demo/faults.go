package demo

import (
	"bytes"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/troupemq/troupe/cmd/internal/audit"
	"github.com/troupemq/troupe/cmd/internal/sim"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/vfs"
	"github.com/troupemq/troupe/storage/vfs/memfs"
)

const (
	volumeBytes = 1 << 30
	logDir      = sim.DataDir + "/commitlog"
)

var faults = Demo{
	Name:        "faults",
	Summary:     "Give a broker disk errors, a full disk, corruption and power loss",
	description: "One broker with SYNC_FLUSH under load, on a disk in memory that is made to fail.",
	start: func(r *run) ([]step, error) {
		d := diskFaults{r, r.Add()}
		d.node.Settings.SyncFlush = true
		d.node.Disk.SetSpace(volumeBytes, 0)
		return []step{d.failOneWrite, d.failEverySync, d.fill, d.corrupt, d.losePower}, d.node.Start()
	},
}

// diskFaults has the steps that harm a standalone broker's disk.
type diskFaults struct {
	*run
	node *sim.Node
}

func (d diskFaults) failOneWrite() error {
	d.screen.fault("Fail one write to the commit log")
	var failed atomic.Bool
	began := time.Now()
	d.node.Disk.SetHook(func(op memfs.Op, file string) error {
		if op == memfs.Write && strings.HasPrefix(file, logDir) && failed.CompareAndSwap(false, true) {
			return syscall.EIO
		}
		return nil
	})
	if err := await("a write", failed.Load); err != nil {
		return err
	}
	return d.awaitRecovery(began, "the writer is restarted, and has written those messages again")
}

func (d diskFaults) failEverySync() error {
	d.screen.fault("Fail every fsync, until the broker gives up waiting")
	d.node.Disk.SetHook(func(op memfs.Op, _ string) error {
		if op == memfs.Sync {
			return syscall.EIO
		}
		return nil
	})
	if err := d.awaitRefusal("read-only"); err != nil {
		return err
	}
	d.screen.action("the disk works again")
	d.node.Disk.SetHook(nil)
	return d.awaitRecovery(time.Now(), "resumed by itself")
}

// awaitRefusal sends until a refusal has some words, and shows it.
func (d diskFaults) awaitRefusal(words string) error {
	send := &messages.Send{Records: messages.AppendRecord(nil, &messages.Fields{Topic: "probes", Body: []byte("probe")}), Batches: []uint32{1}, TemplateTopic: messages.TemplateTopic}
	return await("a refusal that says "+words, func() bool {
		sent, refusal := sim.Ask[*messages.Sent](d.node, send)
		if len(sent.GetRefusals()) > 0 {
			refusal = sent.Refusals[0].Error
		}
		if !strings.Contains(refusal.GetText(), words) {
			return false
		}
		d.screen.healed("producers are told: %s", refusal.Text)
		return true
	})
}

func (d diskFaults) fill() error {
	d.screen.fault("Fill the disk with another program's files")
	space, err := d.node.Disk.Space(sim.DataDir)
	if err != nil {
		return err
	}
	d.node.Disk.SetSpace(volumeBytes, space.FreeBytes-volumeBytes/100)
	if err := d.awaitRefusal("is full"); err != nil {
		return err
	}
	contents, err := sim.Contents(d.node)
	if err != nil {
		return fmt.Errorf("a full disk stops reads: %w", err)
	}
	if _, refusal := sim.Ask[*messages.Done](d.node, &messages.CommitOffset{Group: "auditors", Topic: sim.Topic, Offset: 1}); refusal != nil {
		return fmt.Errorf("a full disk stops commits: %w", refusal)
	}
	d.screen.healed("consumers can still read all %d messages, and commit", len(contents.Messages))
	d.screen.action("the files are deleted")
	d.node.Disk.SetSpace(volumeBytes, 0)
	return d.awaitRecovery(time.Now(), "resumed by itself")
}

// corrupt counts the message as damaged only once the broker has reported it, and served all the others.
func (d diskFaults) corrupt() error {
	before, err := sim.Contents(d.node)
	if err != nil {
		return err
	}
	victim, file, position, err := d.pickVictim(before.Messages)
	if err != nil {
		return err
	}
	d.screen.fault("Flip one bit on disk, in the message at offset %d of queue %d", victim.Offset, victim.Queue)
	segment, err := d.node.Disk.Open(file, false)
	if err != nil {
		return err
	}
	_, err = segment.WriteAt([]byte{victim.Body[0] ^ 1<<d.Random.IntN(8)}, position)
	err = errors.Join(err, segment.Sync(), segment.Close())
	if err != nil {
		return err
	}
	after, err := sim.Contents(d.node)
	if err != nil {
		return err
	}
	served := map[string]bool{}
	for _, m := range after.Messages {
		served[m.ID] = true
	}
	missing := slices.DeleteFunc(before.Messages, func(m audit.Message) bool { return served[m.ID] })
	if len(missing) != 1 || missing[0].ID != victim.ID || !d.log.has("damaged") {
		return fmt.Errorf("damage to one message must cost that one and be reported, and %d are missing", len(missing))
	}
	d.allowed.Damaged = append(d.allowed.Damaged, victim.ID)
	d.screen.healed("that message is reported and withheld; the other %d are served, at their offsets", len(after.Messages))
	return nil
}

// pickVictim finds a body that is in the log just once, which that of a delayed message is not.
func (d diskFaults) pickVictim(stored []audit.Message) (_ audit.Message, file string, position int64, _ error) {
	entries, err := d.node.Disk.List(logDir)
	if err != nil {
		return audit.Message{}, "", 0, err
	}
	segments := make([][]byte, len(entries))
	for i, entry := range entries {
		segments[i], err = vfs.ReadFile(d.node.Disk, path.Join(logDir, entry.Name))
		if err != nil {
			return audit.Message{}, "", 0, err
		}
	}
	for _, i := range d.Random.Perm(len(stored)) {
		copies := 0
		for j, segment := range segments {
			if at := bytes.Index(segment, stored[i].Body); at >= 0 {
				file, position, copies = path.Join(logDir, entries[j].Name), int64(at), copies+bytes.Count(segment, stored[i].Body)
			}
		}
		if copies == 1 {
			return stored[i], file, position, nil
		}
	}
	return audit.Message{}, "", 0, errors.New("no message is in the log")
}

func (d diskFaults) losePower() error {
	d.screen.fault("Cut the power: writes that were not synced are lost or torn")
	d.node.LosePower()
	d.linger()
	d.screen.action("the power is back")
	began := time.Now()
	if err := d.node.Start(); err != nil {
		return err
	}
	return d.awaitRecovery(began, "recovered from its log")
}

// linger leaves a state on the screen for long enough to be seen.
func (*run) linger() { time.Sleep(400 * time.Millisecond) }
