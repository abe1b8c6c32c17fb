// Package idhosts keeps the addresses that a broker group has put in offset ids, so that an id
// still leads to its group after that has moved. Each broker keeps its group's in its data folder,
// and the name servers pass them between the members.
package idhosts

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"

	"github.com/troupemq/troupe/messages"
)

// Max is how many a group remembers. The one that was taken first is forgotten first.
const Max = 256

// One is the set of a single host.
func One(host string, takenMS int64) *messages.IdHosts {
	return &messages.IdHosts{TakenMs: map[string]int64{host: takenMS}}
}

// Has reports whether a set, which may be nil, has a host.
func Has(set *messages.IdHosts, host string) bool {
	_, has := set.GetTakenMs()[host]
	return has
}

// Merge returns the union of two sets, without what is no IP:port. It changes neither, and
// returns known itself if that has everything, so a comparison of pointers tells of a change.
func Merge(known, told *messages.IdHosts) *messages.IdHosts {
	if len(told.GetTakenMs()) == 0 {
		return known
	}
	merged := map[string]int64{}
	maps.Copy(merged, known.GetTakenMs())
	for host, takenMS := range told.TakenMs {
		if _, err := netip.ParseAddrPort(host); err == nil {
			merged[host] = max(merged[host], takenMS)
		}
	}
	latestFirst := slices.SortedFunc(maps.Keys(merged), func(a, b string) int {
		return cmp.Or(cmp.Compare(merged[b], merged[a]), cmp.Compare(a, b))
	})
	for _, host := range latestFirst[min(len(latestFirst), Max):] {
		delete(merged, host)
	}
	if maps.Equal(merged, known.GetTakenMs()) {
		return known
	}
	return &messages.IdHosts{TakenMs: merged}
}
