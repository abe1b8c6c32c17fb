package process

import (
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// The figures here need Linux, and are of a running server.

// AnonymousBytes is the resident memory that no file backs, summed over the server's processes.
func (s *Server) AnonymousBytes() (total int64, _ error) {
	for _, p := range s.running {
		kibibytes, err := p.counter("status", "RssAnon")
		if err != nil {
			return 0, err
		}
		total += kibibytes << 10
	}
	return total, nil
}

// counter reads the number after a name in one of the process's files in /proc.
func (p *child) counter(file, name string) (number int64, err error) {
	content, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", p.cmd.Process.Pid, file))
	if err != nil {
		return 0, err
	}
	_, value, _ := strings.Cut(string(content), "\n"+name+":")
	if _, err := fmt.Sscan(value, &number); err != nil {
		return 0, fmt.Errorf("%s of process %d: %w", name, p.cmd.Process.Pid, err)
	}
	return number, nil
}

// PathInside turns a path that the broker sees into one that reaches the same file from outside
// its mount namespace.
func (s *Server) PathInside(path string) string {
	return fmt.Sprintf("/proc/%d/root%s", s.broker().cmd.Process.Pid, path)
}

// PreciseCPU is the user and system time that the broker's process has used, to the nanosecond.
func (s *Server) PreciseCPU() (time.Duration, error) {
	const scheduledTime = 2
	clock := int32(^s.broker().cmd.Process.Pid<<3 | scheduledTime) // as clock_getcpuclockid(3) makes it
	var used unix.Timespec
	err := unix.ClockGettime(clock, &used)
	return time.Duration(used.Nano()), err
}

// DiskReadBytes is how much the broker's process has read that was not in the page cache.
func (s *Server) DiskReadBytes() (int64, error) { return s.broker().counter("io", "read_bytes") }
