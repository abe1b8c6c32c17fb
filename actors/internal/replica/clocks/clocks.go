// Package clocks compares readings of the members' wall clocks, in milliseconds.
package clocks

import (
	"fmt"
	"slices"
	"time"

	"github.com/troupemq/troupe/actors/internal/view"
)

// Close reports whether two readings agree.
func Close(aMS, bMS int64) bool { return max(aMS-bMS, bMS-aMS) <= view.ClockTolerance.Milliseconds() }

// Majority is the median of the readings, if most of so many members are close to it.
func Majority(readingsMS []int64, members int) (medianMS int64, agreed bool) {
	slices.Sort(readingsMS)
	medianMS = readingsMS[(len(readingsMS)-1)/2]
	near := 0
	for _, readingMS := range readingsMS {
		if Close(readingMS, medianMS) {
			near++
		}
	}
	return medianMS, near > members/2
}

// Distance words how one reading differs from another, such as "5s behind".
func Distance(ownMS, otherMS int64) string {
	ahead := time.UnixMilli(ownMS).Sub(time.UnixMilli(otherMS)).Round(time.Second)
	if ahead < 0 {
		return fmt.Sprint(ahead.Abs(), " behind")
	}
	return fmt.Sprint(ahead, " ahead of")
}
