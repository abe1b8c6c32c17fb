package process

import (
	"bytes"
	"fmt"
	"time"

	"golang.org/x/sys/unix"
)

// PreciseCPU is BrokerCPU to the nanosecond, for work that takes only a few clock ticks.
func (s *Server) PreciseCPU() (time.Duration, error) {
	const scheduledTime = 2
	clock := int32(^s.broker().cmd.Process.Pid<<3 | scheduledTime) // as clock_getcpuclockid(3) makes it
	var used unix.Timespec
	err := unix.ClockGettime(clock, &used)
	return time.Duration(used.Nano()), err
}

// DiskReadBytes is how much the broker's process has read that was not in the page cache.
func (s *Server) DiskReadBytes() (read int64, err error) {
	counters, err := s.broker().proc("io")
	if err != nil {
		return 0, err
	}
	_, value, _ := bytes.Cut(counters, []byte("\nread_bytes:"))
	if _, err := fmt.Sscan(string(value), &read); err != nil {
		return 0, fmt.Errorf("read_bytes of the broker's process: %w", err)
	}
	return read, nil
}
