package config

import (
	"strings"

	"github.com/agnivade/levenshtein"
)

// nearKey returns the key for which a name is likely to be a slip, or "". A guess that is far off
// would have people set what they never meant: enableTrace is three letters from enableAcl.
func nearKey(name string) (nearest string) {
	const (
		maxBytes = 64 // longer than any real key
		// A name may be two letters off, as when they are swapped. A short one may be only one.
		maxSlips, shortBytes = 2, 7
	)
	typed := normalize(name)
	if len(typed) > maxBytes {
		return ""
	}
	limit := maxSlips
	if len(typed) < shortBytes {
		limit = 1
	}
	consider := func(candidate string, slips int) {
		if slips <= limit {
			nearest, limit = candidate, slips-1
		}
	}
	for _, k := range new(Settings).keys() {
		normalized := normalize(k.name)
		consider(k.name, levenshtein.ComputeDistance(typed, normalized))
		if 5*len(typed) >= 3*len(normalized) && strings.Contains(normalized, typed) {
			consider(k.name, maxSlips) // most of a key, such as clusterName, is as good as a typo
		}
	}
	for _, inert := range inertKeys {
		consider(inert, levenshtein.ComputeDistance(typed, normalize(inert)))
	}
	return nearest
}
