package display

import (
	"fmt"
	"math"
	"strings"
	"time"
)

// Either chooses between two texts.
func Either(holds bool, then, otherwise string) string {
	if holds {
		return then
	}
	return otherwise
}

// OnlyIf is text if a condition holds, and otherwise empty.
func OnlyIf(holds bool, text string) string { return Either(holds, text, "") }

// FromUnixMS gives a time in UTC, which is zero for a time that is not known.
func FromUnixMS(unixMS int64) time.Time {
	if unixMS <= 0 {
		return time.Time{}
	}
	return time.UnixMilli(unixMS).UTC()
}

// LocalTime shows a time in a form that the flags accept.
func LocalTime(t time.Time) string { return OnlyIf(!t.IsZero(), t.Local().Format(time.DateTime)) }

// FromNow is "3m5s ago" or "in 2h".
func FromNow(t time.Time) string {
	if ms := time.Until(t).Milliseconds(); ms > 0 {
		return "in " + ShortDuration(ms)
	}
	return OnlyIf(!t.IsZero(), ShortDuration(time.Since(t).Milliseconds())+" ago")
}

// ShortDuration gives the two largest units of a length of time, as 2d3h or 45s.
func ShortDuration(ms int64) string {
	seconds := ms / 1000
	two := func(large int64, largeUnit string, small int64, smallUnit string) string {
		return fmt.Sprint(large, largeUnit, OnlyIf(small > 0, fmt.Sprint(small, smallUnit)))
	}
	switch {
	case seconds >= 24*3600:
		return two(seconds/(24*3600), "d", seconds/3600%24, "h")
	case seconds >= 3600:
		return two(seconds/3600, "h", seconds/60%60, "m")
	case seconds >= 60:
		return two(seconds/60, "m", seconds%60, "s")
	case seconds == 0:
		return "<1s"
	}
	return fmt.Sprint(seconds, "s")
}

// RoundRate rounds messages a second to a tenth.
func RoundRate(perSecond float64) float64 { return math.Round(perSecond*10) / 10 }

// RateCell shows a rate to a tenth, or whole if it is whole.
func RateCell(perSecond float64) string {
	return strings.TrimSuffix(fmt.Sprintf("%.1f", perSecond), ".0")
}

// Plural is "1 queue" or "2 queues".
func Plural[Count int | int32 | int64](count Count, noun string) string {
	return fmt.Sprint(count, " ", noun, OnlyIf(count != 1, "s"))
}

// Clip keeps a cell to a number of characters.
func Clip(text string, most int) string {
	if runes := []rune(text); len(runes) > most {
		return string(runes[:most-3]) + "..."
	}
	return text
}

// Optional shows a dash for a number that is not known.
func Optional[N int64 | uint64](number *N) string {
	if number == nil {
		return "-"
	}
	return fmt.Sprint(*number)
}
