package roster

import (
	"fmt"
	"strings"

	"github.com/troupemq/troupe/messages"
)

// Presence is what a leader knows of a member.
type Presence int

const (
	OutOfTouch Presence = iota
	// CatchingUp: it is in touch, and lacks a part of the log.
	CatchingUp
	InStep
)

// Risk says why a group would stop if it lost one more member. It is empty if it would go on.
func Risk(membership *messages.Membership, presence func(*messages.Member) Presence) string {
	voters, working := countVoters(membership), 0
	var reasons []string
	for _, one := range membership.GetMembers() {
		switch present := presence(one); {
		case one.Id == 0:
			reasons = append(reasons, one.Name+" has not joined")
		case present == OutOfTouch:
			reasons = append(reasons, one.Name+" is out of touch")
		case present == CatchingUp || !one.Voter:
			reasons = append(reasons, one.Name+" is catching up")
		default:
			working++
		}
	}
	switch {
	case working-1 > voters/2:
		return ""
	case len(reasons) > 0:
		return strings.Join(reasons, ", ")
	case voters == 1:
		return "it has only 1 voter"
	}
	return fmt.Sprintf("it has only %d voters", voters)
}
