package runtime

import (
	"time"

	"golang.org/x/sys/unix"
)

// sinceBoot leaves out the time that the machine was suspended, which only a settable clock has measured.
func sinceBoot() time.Duration {
	var now unix.Timespec
	if unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) != nil {
		return 0
	}
	return time.Duration(now.Nano())
}
