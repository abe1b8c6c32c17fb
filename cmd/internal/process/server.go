package process

import (
	"errors"
	"slices"
	"strings"
	"syscall"
)

// Server is a name server, a broker or both, with ports and a data folder that outlast its
// processes. It is for use by one goroutine at a time.
type Server struct {
	NameServer, Broker string // host:port
	// Replica is the broker's replication port, as host:port.
	Replica string
	Dir     string

	ports    portBlock
	commands []command // the broker's is the last
	running  []*child
	history  []*child
}

func newServer(dir string) (*Server, error) {
	ports, err := reservePorts()
	if err != nil {
		return nil, err
	}
	return &Server{NameServer: loopback(ports.nameServer), Broker: loopback(ports.broker), Replica: loopback(ports.broker + 1), Dir: dir, ports: ports}, nil
}

// Start starts the server, or starts it again, and waits until it is ready.
// A server that refuses to start gives a *StartError.
func (s *Server) Start() error {
	for _, command := range s.commands {
		p, err := command.start()
		s.running, s.history = append(s.running, p), append(s.history, p)
		if err != nil {
			s.Kill()
			return err
		}
	}
	return nil
}

// Kill is kill -9. It returns when the server is gone.
func (s *Server) Kill() {
	for _, p := range slices.Backward(s.running) {
		p.kill()
	}
	s.running = nil
}

// Stop sends SIGTERM and waits. It fails unless the server exits with code 0.
func (s *Server) Stop() (err error) {
	for _, p := range slices.Backward(s.running) {
		err = errors.Join(err, p.terminate())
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

// Close kills the server and gives up its ports. The data folder stays.
func (s *Server) Close() error {
	s.Kill()
	return s.ports.reservation.Close()
}

// Stdout is what the server has printed, over all its starts.
func (s *Server) Stdout() string {
	return s.collect(func(p *child) string { return p.stdout.String() })
}

// Stderr is what the server has logged, over all its starts.
func (s *Server) Stderr() string {
	return s.collect(func(p *child) string { return p.stderr.String() })
}

func (s *Server) collect(stream func(*child) string) string {
	var all strings.Builder
	for _, p := range s.history {
		all.WriteString(stream(p))
	}
	return all.String()
}

func (s *Server) broker() *child { return s.running[len(s.running)-1] }
