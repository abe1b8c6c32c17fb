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
)

// Stage is the servers that are running together.
type Stage struct{ servers []*Server }

// Server is a lone broker, whose Group has no Members, or a group of three.
type Server struct {
	*process.Group
	// Profile, if not nil, has the next Measure profiled.
	Profile *Profile

	stage *Stage
	// restedAt is the brokers' CPU time when their last turn ended. Their next Measure adds what they owe since.
	restedAt, owed time.Duration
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

// Turn wakes the server, runs use, and leaves the cores and the disk free for the next server.
func (s *Server) Turn(ctx context.Context, use func() error) error {
	if err := s.Wake(); err != nil {
		return err
	}
	cpu, err := s.settle(ctx) // its timers may have run out meanwhile
	if err != nil {
		return err
	}
	s.owed = cpu - s.restedAt
	if err := use(); err != nil {
		return err
	}
	return s.Rest()
}

// Wake lets a server run outside its turns, until Rest.
func (s *Server) Wake() error { return s.NameServer.Thaw() }

// Rest freezes a lone broker, and writes back all dirty pages. A group keeps running,
// since its members would take each other for dead: Cost.OthersShare shows what that takes.
func (s *Server) Rest() (err error) {
	if len(s.Members) == 0 {
		if err := s.NameServer.Freeze(); err != nil {
			return err
		}
	}
	syscall.Sync()
	s.restedAt, err = s.cpu()
	return err
}

// Cost is what a load used. CPU times include the kernel's share.
type Cost struct {
	// BrokerCPU includes the work that the brokers put off until after the load, or until their next turn.
	BrokerCPU, ClientCPU time.Duration
	// OthersShare is how much of a core the waiting servers used meanwhile.
	OthersShare float64
	// AnonymousBytes is the memory at the load's end.
	AnonymousBytes int64
}

// Measure runs a load from this process, within a turn, and then lets the server finish its work.
func (s *Server) Measure(ctx context.Context, load func() error) (Cost, error) {
	if profile := s.Profile; profile != nil {
		s.Profile = nil
		return s.Measure(ctx, func() error { return profile.record(ctx, load) })
	}
	runtime.GC()
	before, beforeErr := s.usage()
	loadErr := load()
	after, afterErr := s.usage()
	bytes, memoryErr := s.AnonymousBytes()
	settled, settleErr := s.settle(ctx)
	cost := Cost{
		BrokerCPU:      s.owed + settled - before.brokers,
		ClientCPU:      after.client - before.client,
		OthersShare:    (after.others - before.others).Seconds() / after.at.Sub(before.at).Seconds(),
		AnonymousBytes: bytes,
	}
	s.owed = 0
	return cost, errors.Join(beforeErr, loadErr, afterErr, memoryErr, settleErr)
}

// AnonymousBytes includes a lone broker's name server, and not a group's.
func (s *Server) AnonymousBytes() (total int64, _ error) {
	for _, broker := range s.brokers() {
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
	allowed := quietCPU * time.Duration(len(s.brokers()))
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

// usage is the CPU time used until a moment.
type usage struct {
	at                      time.Time
	brokers, others, client time.Duration
}

func (s *Server) usage() (u usage, err error) {
	for _, server := range s.stage.servers {
		cpu, err := server.cpu()
		if err != nil {
			return u, err
		}
		if server == s {
			u.brokers = cpu
		} else {
			u.others += cpu
		}
	}
	u.at = time.Now()
	_, u.client, err = s.brokers()[0].CPUWithOwn()
	return u, err
}

func (s *Server) cpu() (total time.Duration, _ error) {
	for _, broker := range s.brokers() {
		cpu, err := broker.PreciseCPU()
		if err != nil {
			return 0, err
		}
		total += cpu
	}
	return total, nil
}

func (s *Server) brokers() []*process.Server {
	if len(s.Members) == 0 {
		return []*process.Server{s.NameServer}
	}
	return s.Members
}
