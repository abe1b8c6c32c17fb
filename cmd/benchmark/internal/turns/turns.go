// Package turns has running servers take turns on one machine, and says what each turn cost.
// The machine's speed drifts, so only short turns in rotation can be compared.
//
//	server, err := stage.Start(processes)
//	err = server.Turn(ctx, func() error {
//		cost, err := server.Measure(ctx, load)
//		...
//	})
package turns

import (
	"context"
	"errors"
	"runtime"
	"syscall"
	"time"

	"github.com/troupemq/troupe/cmd/internal/process"
	"github.com/troupemq/troupe/messages/rpc"
)

const (
	// A broker is quiet once it uses less than quietCPU in a quietWindow.
	quietWindow = 50 * time.Millisecond
	quietCPU    = 8 * time.Millisecond
	// maxSettling ends the wait for a server that is never quiet. Its next turn pays for what is left.
	maxSettling = 2 * time.Second
	// A turn adds no more than this to the file cache.
	cachedBytesPerSecond, maxTouchedBytes = 1400 << 20, 2000 << 20
)

// Stage is the servers that are running together.
type Stage struct {
	// WritingTime is about how long a load writes.
	WritingTime time.Duration
	servers     []*Server
}

// Server is a lone broker, whose Group has no Members, or a group of three.
type Server struct {
	*process.Group
	// Profile, if not nil, has the next Measure profiled.
	Profile *Profile

	stage *Stage
	// owed is the CPU time that the server used on waking. Its next Measure adds that.
	owed time.Duration
}

// Lone makes a group with no Members, whose NameServer is the broker too.
func Lone(s *process.Server, err error) (*process.Group, error) {
	return &process.Group{NameServer: s}, err
}

// Start starts a server. It runs freely until its first turn ends, so that turn should come next.
func (st *Stage) Start(processes *process.Group) (*Server, error) {
	if err := processes.Start(); err != nil {
		processes.Kill()
		return nil, err
	}
	s := &Server{Group: processes, stage: st}
	st.servers = append(st.servers, s)
	return s, nil
}

// Kill kills every server.
func (st *Stage) Kill() {
	for _, s := range st.servers {
		s.Kill()
	}
}

// Turn wakes the server, runs use, and puts the server to rest.
func (s *Server) Turn(ctx context.Context, use func() error) error {
	asleep, err := s.cpu()
	if err := errors.Join(err, s.Wake()); err != nil {
		return err
	}
	awake, err := s.settle(ctx) // its timers may have run out meanwhile
	if err != nil {
		return err
	}
	s.owed = awake - asleep
	if err := use(); err != nil {
		return err
	}
	return s.Rest()
}

// Wake lets a server run outside its turns, until Rest.
func (s *Server) Wake() error { return s.NameServer.Thaw() }

// Rest freezes a lone broker. The members of a group would take each other for dead after so
// long, so they are frozen only while another server is measured.
func (s *Server) Rest() error {
	if len(s.Members) > 0 {
		return nil
	}
	return s.NameServer.Freeze()
}

// signalOtherGroups freezes or thaws every process of the groups that wait for their turn.
func (s *Server) signalOtherGroups(signal func(*process.Server) error) (err error) {
	for _, other := range s.stage.servers {
		if other == s || len(other.Members) == 0 {
			continue
		}
		for _, server := range append([]*process.Server{other.NameServer}, other.Members...) {
			err = errors.Join(err, signal(server))
		}
	}
	return err
}

// Cost is what a load used. CPU times include the kernel's share.
type Cost struct {
	// BrokerCPU includes the work that the brokers put off until after the load, or until their next turn.
	BrokerCPU, ClientCPU time.Duration
	// AnonymousBytes is the memory at the load's end.
	AnonymousBytes int64
}

// Measure runs a load from this process, within a turn, with the cores and the disk to itself.
// Then it lets the server finish its work.
func (s *Server) Measure(ctx context.Context, load func() error) (Cost, error) {
	if profile := s.Profile; profile != nil {
		s.Profile = nil
		return s.Measure(ctx, func() error { return profile.record(ctx, load) })
	}
	runtime.GC()
	syscall.Sync() // so that no load pays for writing back what an earlier one left
	if err := touchFreeMemory(min(int(s.stage.WritingTime.Seconds()*cachedBytesPerSecond)+1, maxTouchedBytes)); err != nil {
		return Cost{}, err
	}
	freezeErr := s.signalOtherGroups((*process.Server).Freeze)
	before, beforeErr := s.cpu()
	clientBefore := ownCPU()
	loadErr := load()
	clientCPU := ownCPU() - clientBefore
	thawErr := s.signalOtherGroups((*process.Server).Thaw)
	bytes, memoryErr := s.AnonymousBytes()
	settled, settleErr := s.settle(ctx)
	cost := Cost{BrokerCPU: s.owed + settled - before, ClientCPU: clientCPU, AnonymousBytes: bytes}
	s.owed = 0
	return cost, errors.Join(freezeErr, beforeErr, loadErr, thawErr, memoryErr, settleErr)
}

// AnonymousBytes includes a lone broker's name server, and not a group's.
func (s *Server) AnonymousBytes() (total int64, _ error) {
	for _, broker := range s.Brokers() {
		bytes, err := broker.AnonymousBytes()
		if err != nil {
			return 0, err
		}
		total += bytes
	}
	return total, nil
}

// settle waits until the brokers are quiet, and returns their CPU time.
func (s *Server) settle(ctx context.Context) (time.Duration, error) {
	allowed := quietCPU * time.Duration(len(s.Brokers()))
	cpu, err := s.cpu()
	for deadline := time.Now().Add(maxSettling); err == nil && time.Now().Before(deadline); {
		if !rpc.Sleep(ctx, quietWindow) {
			return 0, ctx.Err()
		}
		before := cpu
		cpu, err = s.cpu()
		if cpu-before < allowed {
			break
		}
	}
	return cpu, err
}

func ownCPU() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // fails only for bad arguments
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func (s *Server) cpu() (total time.Duration, _ error) {
	for _, broker := range s.Brokers() {
		cpu, err := broker.PreciseCPU()
		if err != nil {
			return 0, err
		}
		total += cpu
	}
	return total, nil
}

// Brokers are the lone broker, or the members of the group.
func (s *Server) Brokers() []*process.Server {
	if len(s.Members) == 0 {
		return []*process.Server{s.NameServer}
	}
	return s.Members
}
