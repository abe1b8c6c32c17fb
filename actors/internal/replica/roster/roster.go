// Package roster has the rules about a voting group's members that need neither Raft nor a network:
// who may be added, when a new group may take writes, whether a group would survive the loss
// of a member, and when a change of members is known to be committed.
package roster

import (
	"net"
	"slices"

	"github.com/troupemq/troupe/messages"
)

const (
	maxMembers   = 9
	maxNameBytes = 64
	// leastSafeVoters is the smallest number of voters of which one may be lost.
	leastSafeVoters = 3
)

func where(membership *messages.Membership, is func(*messages.Member) bool) *messages.Member {
	if i := slices.IndexFunc(membership.GetMembers(), is); i >= 0 {
		return membership.Members[i]
	}
	return nil
}

// Named returns the member with a name, or nil.
func Named(membership *messages.Membership, name string) *messages.Member {
	return where(membership, func(one *messages.Member) bool { return one.Name == name })
}

// WithID returns the member with an id, or nil. One that has not come yet has none.
func WithID(membership *messages.Membership, id uint64) *messages.Member {
	return where(membership, func(one *messages.Member) bool { return one.Id == id && id != 0 })
}

func countVoters(membership *messages.Membership) (voters int) {
	for _, one := range membership.GetMembers() {
		if one.Voter {
			voters++
		}
	}
	return voters
}

// Add makes a place for a member, unless it has that place already.
func Add(next *messages.Membership, name, address string) *messages.Error {
	if _, _, err := net.SplitHostPort(address); err != nil || name == "" || len(name) > maxNameBytes || len(address) > 4*maxNameBytes {
		return messages.Errorf(messages.Error_BAD_REQUEST, "a member needs a name of up to %d bytes and an address as host:port", maxNameBytes)
	}
	if taken := where(next, func(one *messages.Member) bool { return one.Name == name || one.Address == address }); taken != nil {
		if taken.Name == name && taken.Address == address {
			return nil
		}
		return messages.Errorf(messages.Error_BAD_REQUEST, "the voting group already has %s at %s", taken.Name, taken.Address)
	}
	if len(next.Members) >= maxMembers {
		return messages.Errorf(messages.Error_BAD_REQUEST, "a voting group has at most %d members", maxMembers)
	}
	added := &messages.Member{Name: name, Address: address, BrokerId: 1}
	for where(next, func(one *messages.Member) bool { return one.BrokerId == added.BrokerId }) != nil {
		added.BrokerId++
	}
	next.Members = append(next.Members, added)
	return nil
}

// NoMember refuses a request that names a stranger.
func NoMember(name string) *messages.Error {
	return messages.Errorf(messages.Error_NOT_FOUND, "the voting group has no member %.80q", name)
}

// Admit gives a listed member its id. A newcomer under a known name has lost its disk or its state,
// and replaces the old member, whose votes and acknowledgements it does not inherit.
func Admit(next *messages.Membership, newcomer *messages.Member, leaderID uint64, running func(id uint64) bool) *messages.Error {
	listed, namesake := Named(next, newcomer.GetName()), WithID(next, newcomer.GetId())
	switch {
	case listed == nil || newcomer.Id == 0:
		return NoMember(newcomer.GetName())
	case namesake != nil && namesake != listed:
		return messages.Errorf(messages.Error_BAD_REQUEST, "the data folder of %s is a copy of that of %s; start it on an empty one", listed.Name, namesake.Name)
	case listed.Id == newcomer.Id:
	case listed.Id == leaderID || running(listed.Id) && listed.Address != newcomer.Address:
		return messages.Errorf(messages.Error_BAD_REQUEST, "%s is running at %s; give each member its own dLegerSelfId", listed.Name, listed.Address)
	default:
		listed.Id, listed.Voter = newcomer.Id, false
	}
	listed.Address = newcomer.Address
	return nil
}

// Remove takes a member out, unless that would leave the group without a majority that is running.
func Remove(next *messages.Membership, name string, leaderID uint64, running func(id uint64) bool) *messages.Error {
	leaving := Named(next, name)
	if leaving == nil {
		return NoMember(name)
	}
	next.Members = slices.DeleteFunc(next.Members, func(one *messages.Member) bool { return one == leaving })
	runningVoters := 0
	for _, one := range next.Members {
		if one.Voter && running(one.Id) {
			runningVoters++
		}
	}
	if leaving.Id == leaderID || runningVoters <= countVoters(next)/2 {
		return messages.Errorf(messages.Error_BAD_REQUEST, "without %s the voting group would have no majority that is running", name)
	}
	return nil
}

// Formed reports whether a new group has enough voters to take writes: most of
// its members, and so many that one may be lost, if it lists that many.
func Formed(membership *messages.Membership) bool {
	voters, listed := countVoters(membership), len(membership.Members)
	return voters > listed/2 && voters >= min(listed, leastSafeVoters)
}
