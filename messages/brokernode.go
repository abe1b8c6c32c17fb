package messages

// IsReplica reports whether a registration is that of a replica, as another of its group describes it.
// The member's name is empty outside a voting group, and in a registration of release 1.
func (n *BrokerNode) IsReplica(member, haAddress string, id int64) bool {
	if member != "" && n.Member != "" {
		return member == n.Member
	}
	return haAddress == n.HaAddress || member == "" && id == n.Id
}
