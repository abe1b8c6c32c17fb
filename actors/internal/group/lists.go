package group

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/troupemq/troupe/messages/collect"
)

// memberLists are the lists of client ids among which members divide their queues. The zero value has none.
type memberLists struct {
	byName map[string]*memberList
	// all is the list for an asker that is no member.
	all idList
	// atAddress and atHost count the members of each list by where they connect from.
	atAddress collect.Table[string, string, int]
	atHost    collect.Table[netip.Addr, string, int]
}

// memberList is the members that are listed together.
type memberList struct {
	idList
	members    int
	identities counts[identity]
}

func (l *memberLists) add(m *member) {
	if l.byName == nil {
		l.byName = map[string]*memberList{}
	}
	if l.byName[m.list] == nil {
		l.byName[m.list] = new(memberList)
	}
	l.count(m, +1)
}

func (l *memberLists) remove(m *member) {
	l.count(m, -1)
	if l.byName[m.list].members == 0 {
		delete(l.byName, m.list)
	}
}

func (l *memberLists) count(m *member, change int) {
	list := l.byName[m.list]
	list.members += change
	list.identities.add(identityOf(m.client), change)
	list.count(m.client.Id, change)
	l.all.count(m.client.Id, change)
	if host := hostOf(m.client.Address); host.IsValid() {
		countIn(&l.atAddress, m.client.Address, m.list, change)
		countIn(&l.atHost, host, m.list, change)
	}
}

// named returns a list's ids, which nobody may change.
func (l *memberLists) named(name string) []string { return l.byName[name].ids() }

// hasTwice reports whether two members on a list have one identity.
func (l *memberLists) hasTwice(name string) bool {
	list := l.byName[name]
	return len(list.identities) < list.members
}

// forAddress returns the list of the member at an address, or else that of the members
// on its host if they are all listed together, or else every id. A Java client with
// vipChannelEnabled asks on a second connection, which carries no heartbeat.
func (l *memberLists) forAddress(address string) []string {
	names := l.atAddress[address]
	if onHost := l.atHost[hostOf(address)]; len(names) == 0 && len(onHost) == 1 {
		names = onHost
	}
	if len(names) == 0 {
		return l.all.ids()
	}
	return l.named(slices.Min(slices.Collect(maps.Keys(names))))
}

// hostOf is not valid for what is no IP address with a port.
func hostOf(address string) netip.Addr {
	parsed, _ := netip.ParseAddrPort(address)
	return parsed.Addr()
}

// idList is client ids in order.
//
// An id on two connections is listed once. Both then work out one share and take turns in
// it, where listing it twice would leave a share to nobody if one connection is dead.
type idList struct {
	connections counts[string]
	sorted      []string
	// given: some answer has sorted, so a change must make a copy.
	given bool
}

func (l *idList) ids() []string {
	l.given = true
	return slices.Clip(l.sorted)
}

// count adds a connection of an id, or with -1 takes one away.
func (l *idList) count(id string, change int) {
	wanted := l.connections.add(id, change) > 0
	at, listed := slices.BinarySearch(l.sorted, id)
	if wanted == listed {
		return
	}
	if l.given {
		l.sorted, l.given = append(make([]string, 0, len(l.sorted)+1), l.sorted...), false
	}
	if wanted {
		l.sorted = slices.Insert(l.sorted, at, id)
	} else {
		l.sorted = slices.Delete(l.sorted, at, at+1)
	}
}

// counts has a number above 0 for each of its keys. The zero value is ready for use.
type counts[K comparable] map[K]int

// add changes a key's number, and returns the new one.
func (c *counts[K]) add(key K, change int) int {
	if *c == nil {
		*c = counts[K]{}
	}
	total := (*c)[key] + change
	if total > 0 {
		(*c)[key] = total
	} else {
		delete(*c, key)
	}
	return total
}

// countIn is counts.add for a cell of a table.
func countIn[Row comparable](table *collect.Table[Row, string, int], row Row, column string, change int) {
	if total := (*table)[row][column] + change; total > 0 {
		table.Put(row, column, total)
	} else {
		table.Delete(row, column)
	}
}
