package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage"
	"github.com/troupemq/troupe/storage/commitlog"
	"github.com/troupemq/troupe/storage/datadir"
	"github.com/troupemq/troupe/storage/vfs"
)

// Survivor is the stopped member of a voting group that Recover is about to keep.
type Survivor struct {
	BrokerName, Member, Dir string
	// Epoch, Term and LogEnd are those of its last entry. Of several survivors, the
	// highest, compared in that order, has the most.
	Epoch, Term uint64
	LogEnd      int64
	// Dropped are the other members, as NAME-host:port.
	Dropped []string
}

// Recover makes a stopped member the only one of its voting group, with all that its
// log has. It is for a group that has lost its majority for good. cfg is the member's,
// as for Start. If confirm returns an error, the group stays as it is.
func Recover(cfg Config, confirm func(Survivor) error) (err error) {
	log := cmp.Or(cfg.Log, slog.Default())
	settings, err := load(cfg, log)
	if err != nil {
		return err
	}
	broker := &settings.Broker
	if broker.Role != commitlog.Voter {
		return errors.New("these settings are not those of a member of a voting group; give the file and flags that the member starts with")
	}
	if _, err := os.Stat(settings.DataDir); errors.Is(err, os.ErrNotExist) {
		return fmt.Errorf("there is no data to recover: %w", err)
	}
	folder, err := datadir.Claim(vfs.OS{}, settings.DataDir)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, folder.Release(false)) }()
	store, ledger, err := storage.Open(folder, storage.Options{SegmentBytes: broker.SegmentBytes, Random: rand.Uint64, Log: log, Role: commitlog.Voter}, nil)
	if err != nil {
		return err
	}
	defer store.Close()
	replicationLog, members := store.Log.Replication, ledger.Membership().GetMembers()
	if len(members) == 0 && len(replicationLog.Unapplied) == 0 {
		return fmt.Errorf("the data folder %s has no log of a voting group; choose another member", settings.DataDir)
	}

	survivor := Survivor{BrokerName: broker.Name, Member: broker.Member, Dir: settings.DataDir, LogEnd: store.Log.End()}
	_, lastTerm := replicationLog.Last()
	survivor.Epoch, survivor.Term = messages.SplitTerm(lastTerm)
	self := &messages.Member{Name: broker.Member, Address: broker.ReplicaAddress, Id: store.Log.ReplicaState().MemberID, Voter: true, BrokerId: 1}
	for _, member := range members {
		if member.Name == self.Name {
			self.BrokerId = member.BrokerId
		} else {
			survivor.Dropped = append(survivor.Dropped, member.Name+"-"+member.Address)
		}
	}
	if err := confirm(survivor); err != nil {
		return err
	}
	if err := store.MarkTailLost(); err != nil { // the lost members may have had more
		return err
	}
	return replicationLog.FoundGroup(&messages.Membership{Members: []*messages.Member{self}})
}
