package process

import (
	"errors"
	"math/rand/v2"
	"net"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"syscall"
)

// Server is a name server, a broker or both, with ports and a data folder that outlast its
// processes. It is for use by one goroutine at a time.
type Server struct {
	NameServer, Broker string // host:port
	// Replica is the broker's replication port, as host:port.
	Replica string
	// GRPC is the broker's port for RocketMQ 5's gRPC clients, as host:port.
	GRPC string
	Dir  string

	ports          portBlock
	commands       []command // the broker's is the last
	running        []*child
	stdout, stderr transcript // of all its starts
}

// NewServer reserves ports for a server whose processes are still to be named, with Add.
// They may listen on its Broker, Replica, GRPC and NameServer addresses.
func NewServer(dir string) (*Server, error) {
	ports, err := reservePorts()
	if err != nil {
		return nil, err
	}
	return &Server{NameServer: loopback(ports.nameServer), Broker: loopback(ports.broker), Replica: loopback(ports.broker + 1),
		GRPC: loopback(ports.grpc), Dir: dir, ports: ports}, nil
}

// Add gives a server one more process, which is ready when its standard output matches.
// The last to be added counts as the broker.
func (s *Server) Add(ready *regexp.Regexp, path string, args ...string) {
	s.commands = append(s.commands, command{path: path, args: args, ready: ready})
}

// Start starts the server, or starts it again, and waits until it is ready.
// A server that refuses to start gives a *StartError.
func (s *Server) Start() error {
	for _, command := range s.commands {
		p, err := command.start(&s.stdout, &s.stderr)
		if err != nil {
			s.Kill()
			return err
		}
		s.running = append(s.running, p)
	}
	return nil
}

// Kill is kill -9. It returns when the server is gone. The data folder stays.
func (s *Server) Kill() {
	for _, p := range slices.Backward(s.running) {
		p.kill()
	}
	s.running = nil
}

// Stop sends SIGTERM and waits. It fails unless the server exits with code 0.
// A broker that would wait for its clients' routes gets a second signal.
func (s *Server) Stop() error { return s.stop(true) }

// StopPatiently is Stop with one signal only.
func (s *Server) StopPatiently() error { return s.stop(false) }

func (s *Server) stop(hurry bool) (err error) {
	for _, p := range slices.Backward(s.running) {
		err = errors.Join(err, p.terminate(hurry))
	}
	s.running = nil
	return err
}

// WhileFrozen runs f while the broker is suspended: it keeps its locks and can change nothing.
func (s *Server) WhileFrozen(f func()) (err error) {
	broker := s.broker().cmd.Process
	if err := broker.Signal(syscall.SIGSTOP); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, broker.Signal(syscall.SIGCONT)) }()
	if _, err := syscall.Wait4(broker.Pid, nil, syscall.WUNTRACED, nil); err != nil {
		return err
	}
	f()
	return nil
}

// Stdout is what the server has printed, over all its starts.
func (s *Server) Stdout() string { return s.stdout.String() }

// Stderr is what the server has logged, over all its starts.
func (s *Server) Stderr() string { return s.stderr.String() }

func (s *Server) broker() *child { return s.running[len(s.running)-1] }

// Ports are handed out in blocks, below the range from which the system picks the ports of
// outgoing connections, so they stay free while a server is down. Listening on a block's first
// port reserves the block against every other user of this package, in any process.
const (
	firstPort  = 20000
	blockCount = 1200
	blockPorts = 10

	grpcInBlock       = 2
	brokerInBlock     = 3 // also uses -2 (VIP), +1 (replication) and +2 (HTTP)
	nameServerInBlock = 7 // also uses +2 (HTTP)
)

type portBlock struct{ broker, nameServer, grpc int }

// reservations keeps every block until the program ends. A client can outlive its server,
// and would otherwise send its last requests to whichever server had the ports next.
var reservations sync.Map // a block's first port to its net.Listener

func reservePorts() (portBlock, error) {
	for _, block := range rand.Perm(blockCount) {
		base := firstPort + block*blockPorts
		reservation, err := net.Listen("tcp", loopback(base))
		if err != nil {
			continue
		}
		if allFree(base+1, base+blockPorts) {
			reservations.Store(base, reservation)
			return portBlock{base + brokerInBlock, base + nameServerInBlock, base + grpcInBlock}, nil
		}
		reservation.Close()
	}
	return portBlock{}, errors.New("no block of loopback ports is free")
}

// allFree probes by dialling. A trial listener could be inherited by a child that another
// goroutine is just starting, and so still hold the port when the server wants it.
func allFree(from, to int) bool {
	for port := from; port < to; port++ {
		if conn, err := net.Dial("tcp", loopback(port)); err == nil {
			conn.Close()
			return false
		}
	}
	return true
}

func loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }
