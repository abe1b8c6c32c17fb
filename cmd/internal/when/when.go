// Package when reads a moment as people type it.
package when

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Examples shows the accepted forms, for help texts and errors.
const Examples = `"2026-01-05 14:00", 2026-01-05T14:00:00Z, 2026-01-05#14:00:00:000, -2h or -3d`

var (
	rocketMQMillis = regexp.MustCompile(`(#\d+:\d\d:\d\d):(\d{3})$`)
	ago            = regexp.MustCompile(`^-(?:(\d{1,5})d)?(\d[\d.hms]*)?$`)
	dateSeparator  = strings.NewReplacer("#", " ", "T", " ")

	// Go accepts a fraction after the seconds without being told.
	layouts = []string{"2006-01-02 15:04:05Z07:00", "2006-01-02 15:04Z07:00", time.DateTime, "2006-01-02 15:04", time.DateOnly}
)

// Parse reads a date with an optional time and zone, "now", or a span before now. A time
// with no zone is in now's. A day in a span is 24 hours.
func Parse(text string, now time.Time) (time.Time, error) {
	clean := strings.ToLower(strings.Join(strings.Fields(text), " "))
	if clean == "now" {
		return now, nil
	}
	if parts := ago.FindStringSubmatch(clean); parts != nil && clean != "-" {
		if t, ok := before(now, parts[1], parts[2]); ok {
			return t, nil
		}
	}
	clean = dateSeparator.Replace(rocketMQMillis.ReplaceAllString(strings.ToUpper(clean), "$1.$2"))
	for _, layout := range layouts {
		if t, err := time.ParseInLocation(layout, clean, now.Location()); err == nil {
			return t, nil
		}
	}
	return time.Time{}, fmt.Errorf("%.60q is not a time such as %s", text, Examples)
}

func before(now time.Time, days, rest string) (time.Time, bool) {
	dayCount, _ := strconv.Atoi(days) // five digits at most, or none
	span, err := time.ParseDuration(cmp.Or(rest, "0"))
	return now.Add(-time.Duration(dayCount) * 24 * time.Hour).Add(-span), err == nil
}
