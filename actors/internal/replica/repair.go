package replica

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
	"github.com/troupemq/troupe/storage/commitlog"
)

const (
	// A piece of the log is read, and written, inside the actor, so it is small.
	peerReadBytes   = 1 << 20
	peerReadTimeout = 2 * time.Second
	repairPause     = 200 * time.Millisecond
	// A master or a slave waits this long for a peer that does not answer. It is more
	// than a slave takes to find a master that has restarted.
	peerWait = 15 * time.Second
	// maxFrameBytes is above the largest frame.
	maxFrameBytes = 65 << 20

	repairingReason = "its commit log is damaged, and is being repaired from another broker"
)

// repair fetches from the other brokers of the group the damaged stretches of the log,
// and sends them what they ask for in turn. It goes through the damage in rounds,
// until each stretch is repaired or given up.
type repair struct {
	*roleSession
	// membership is the one that the store was opened with, if repair is the role.
	membership *messages.Membership
	running    bool
	// waitingSince is when the rounds began, or last repaired something.
	openedAt, waitingSince time.Time
	// silent has the peers that did not answer in this round. lastSource is the last that had something.
	silent     map[string]bool
	lastSource string
	// failure says why the last copy could not be written.
	failure string
}

// startRepair looks for damage now, and whenever a reader meets some.
func (s *roleSession) startRepair() {
	s.repair = &repair{roleSession: s, openedAt: s.ctx.Now()}
	root, self := s.ctx.ActorSystem().Root, s.ctx.Self()
	s.commitLog.OnDamage(func() { root.Send(self, &local.Damaged{}) })
	s.ctx.Send(self, &local.Damaged{})
}

// intercept sees each message before the role does, and reports whether it was about repair alone.
func (r *repair) intercept(msg any) bool {
	switch msg := msg.(type) {
	case *local.Damaged:
		if !r.running {
			r.running, r.waitingSince = true, r.ctx.Now()
			r.round()
		}
	case *messages.ReadLog:
		r.ctx.Respond(r.readForPeer(msg))
	case *messages.Fetch: // a master remembers whom it can ask for a copy
		hasCopy := msg.LogId == r.commitLog.ID() && msg.Slave.GetName() == r.settings.Name && msg.Slave.GetId() > 0
		if r.opened.Role == commitlog.Master && hasCopy {
			r.slaveAddresses.put(msg.Slave.Id, msg.Slave.HaAddress)
			r.ctx.FailOn(r.commitLog.SetHasSlaves(true))
		}
		return false
	case *messages.Hello:
		if !r.replicationLog.StartUnsure() {
			return false
		}
		r.refuseForNow(repairingReason) // a new member would begin at a wrong index
	default:
		return false
	}
	return true
}

func (r *repair) readForPeer(request *messages.ReadLog) proto.Message {
	copied, err := r.replicationLog.ReadForPeer(request, peerReadBytes)
	if err != nil {
		return messages.Errorf(messages.Error_UNAVAILABLE, "the broker cannot read its log: %v", err)
	}
	rest := copied.Frames[min(max(request.SkipBytes, 0), int64(len(copied.Frames))):]
	copied.Frames, copied.More = rest[:min(len(rest), partBytes)], len(rest) > partBytes
	return copied
}

// peers lists the addresses to ask. complete says that no other broker is expected to turn up.
func (r *repair) peers() (addresses []string, complete bool) {
	switch r.opened.Role {
	case commitlog.Master:
		addresses = slices.Collect(maps.Values(r.slaveAddresses))
		complete = len(addresses) > 0 && r.ctx.Since(r.openedAt) > contactTimeout
	case commitlog.Slave:
		addresses = []string{r.settings.MasterAddress, r.masterSeen.GetMaster().GetHaAddress()}
		complete = cmp.Or(addresses...) != ""
	default:
		addresses, complete = r.members(), true
	}
	addresses = r.othersOf(addresses)
	if i := slices.Index(addresses, r.lastSource); i > 0 {
		addresses[0], addresses[i] = addresses[i], addresses[0]
	}
	return addresses, complete
}

// members lists the addresses of the voting group's other members.
func (r *repair) members() (addresses []string) {
	membership := r.membership
	if m, ok := r.role.(*member); ok {
		membership = m.membership()
	}
	for _, one := range membership.GetMembers() {
		if one.Name != r.settings.Member && one.Id != 0 { // one that has never joined has no id, and no log
			addresses = append(addresses, one.Address)
		}
	}
	if membership == nil {
		for _, peer := range r.settings.Peers {
			addresses = append(addresses, peer.Address)
		}
	}
	return addresses
}

func (r *repair) round() {
	r.silent = map[string]bool{}
	r.next(0)
}

// next takes up the first damage from a log offset on.
func (r *repair) next(from int64) {
	request, err := r.replicationLog.NextRepair(from)
	r.ctx.FailOn(err)
	switch {
	case request != nil:
		peers, complete := r.peers()
		r.askPeers(request, peers, complete)
	case r.commitLog.Repairing():
		r.cutIfOvertaken()
		r.after(repairPause, r.round)
	case r.state().NeedsRepair:
		r.reopen(&local.Reopen{}, "it is reading its repaired log")
	default:
		r.running = false
	}
}

// askPeers asks the peers in turn. denied says that all before them have said they lack the stretch.
func (r *repair) askPeers(request *messages.ReadLog, peers []string, denied bool) {
	switch {
	case len(peers) == 0:
		r.skipOrGiveUp(request, denied)
	case r.silent[peers[0]]:
		r.askPeers(request, peers[1:], false)
	default:
		r.readFromPeer(peers[0], request, nil, func(copied *messages.LogFrames) {
			r.silent[peers[0]] = copied == nil
			applied := len(copied.GetFrames()) > 0 && r.applyCopy(peers[0], request, copied)
			if !applied {
				r.askPeers(request, peers[1:], denied && copied != nil)
			}
		})
	}
}

// readFromPeer gives a peer's whole answer, or nil if there is none.
func (r *repair) readFromPeer(address string, request *messages.ReadLog, partial []byte, then func(*messages.LogFrames)) {
	part := proto.CloneOf(request)
	part.SkipBytes = int64(len(partial))
	r.ask(r.Dial(address), part, peerReadTimeout, func(answer proto.Message) {
		copied, refusal := actorkit.As[*messages.LogFrames](answer)
		switch {
		case refusal != nil || len(partial) > maxFrameBytes || copied.More && len(copied.Frames) == 0:
			then(nil)
		case copied.More:
			r.readFromPeer(address, request, append(partial, copied.Frames...), then)
		default:
			then(&messages.LogFrames{LogOffset: copied.LogOffset, Frames: append(partial, copied.Frames...)})
		}
	})
}

// applyCopy writes a peer's frames over the damage, and goes on with the round. It reports false if they are no true copy.
func (r *repair) applyCopy(peer string, request *messages.ReadLog, copied *messages.LogFrames) bool {
	err := r.replicationLog.RepairFromPeer(request, copied.LogOffset, copied.Frames)
	switch {
	case errors.Is(err, commitlog.ErrBadCopy):
		return false
	case err != nil:
		r.syncLog() // fails too if the fault was in a sync
		if r.failure == "" {
			r.Log.Error("cannot repair the commit log; trying again", "error", err)
		}
		r.failure = err.Error()
		r.next(request.End)
	default:
		r.Log.Info("repaired the commit log", "logOffset", copied.LogOffset, "bytes", len(copied.Frames), "from", peer)
		r.scrubStats.repaired(1, r.ctx.Now())
		r.lastSource, r.waitingSince, r.failure = peer, r.ctx.Now(), ""
		r.next(request.LogOffset)
	}
	return true
}

// skipOrGiveUp leaves a stretch that nobody has sent to the next round, or gives it up. A
// voter never gives up what a member that is down may have.
func (r *repair) skipOrGiveUp(request *messages.ReadLog, denied bool) {
	timedOut := !r.opened.Role.InGroup() && r.ctx.Since(r.waitingSince) > peerWait
	if denied || timedOut {
		r.replicationLog.GiveUpRepair(request)
	}
	if timedOut && r.opened.Role == commitlog.Master { // it does not wait again for slaves that are gone
		maps.DeleteFunc(r.slaveAddresses, func(_ int64, address string) bool { return r.silent[address] })
		r.ctx.FailOn(r.commitLog.SetHasSlaves(len(r.slaveAddresses) > 0))
	}
	r.after(0, func() { r.next(request.End) })
}

// The rest is the role of a broker whose store needs repair before it can be used: it neither votes, writes nor copies.

func (r *repair) start() {}

func (r *repair) receive(msg any) bool {
	switch msg.(type) {
	case *messages.MasterSeen, *local.HandOver:
		r.ctx.Respond(&messages.Done{})
	case *messages.Fetch, *messages.Yield, *messages.Promote, *messages.Hello, *messages.Admit,
		*messages.AddMember, *messages.RemoveMember, *messages.TransferLeader, *messages.ForLeader:
		r.refuseForNow(repairingReason)
	}
	return true
}

func (r *repair) describe(report *messages.Replicas) {
	report.Self.Role, report.Self.LagBytes = messages.Replica_JOINING, -1
	switch r.opened.Role {
	case commitlog.Master:
		report.Self.Role = messages.Replica_MASTER
	case commitlog.Slave:
		report.Self.Role = messages.Replica_SLAVE
	}
}
