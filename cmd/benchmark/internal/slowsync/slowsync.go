//go:build linux

// Package slowsync makes a fast disk's syncs take as long as a slow one's.
package slowsync

import (
	"errors"
	"syscall"
	"time"
)

// Wait blocks its thread, as a sync does. time.Sleep would not, and may take up to a
// millisecond longer in an idle program than in a busy one.
func Wait(delay time.Duration) {
	left := syscall.NsecToTimespec(delay.Nanoseconds())
	for interrupted := delay > 0; interrupted; {
		interrupted = errors.Is(syscall.Nanosleep(&left, &left), syscall.EINTR)
	}
}
