package process

import (
	"errors"
	"syscall"
)

// Freeze suspends all of a server's processes, until Thaw or Kill.
func (s *Server) Freeze() error { return s.signal(syscall.SIGSTOP) }

// Thaw lets a frozen server run again.
func (s *Server) Thaw() error { return s.signal(syscall.SIGCONT) }

func (s *Server) signal(signal syscall.Signal) (err error) {
	for _, p := range s.running {
		err = errors.Join(err, p.cmd.Process.Signal(signal))
	}
	return err
}
