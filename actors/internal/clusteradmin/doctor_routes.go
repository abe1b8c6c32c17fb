package clusteradmin

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/collect"
	"github.com/troupemq/troupe/messages/local"
)

// This file has the findings that follow from the name registry alone.

func (d *doctor) findNoBrokers(gone []*local.Roster_Departed) {
	const mostNamed = 10
	if len(gone) == 0 {
		d.find(messages.Diagnosis_Finding_NO_BROKERS, true, "No broker is registered.",
			"Start one with `troupe start broker -n` and this name server's address, or read its log for why it cannot register.")
		return
	}
	names := collect.Map(gone[:min(len(gone), mostNamed)], func(one *local.Roster_Departed) string { return one.Node.Name })
	if len(gone) > mostNamed {
		names = append(names, "…")
	}
	d.find(messages.Diagnosis_Finding_NO_BROKERS, true, fmt.Sprintf("No broker is registered. These have left the routes: %s.", strings.Join(names, ", ")),
		"Start them, or read their logs for why they cannot register.")
}

func (d *doctor) checkDeparted(gone *local.Roster_Departed) {
	d.subject = brokerSubject(gone.Node.Name, "", gone.Node.Address)
	if gone.Node.Voting { // the last member to leave is no more to blame than the others
		d.subject = "broker " + gone.Node.Name
	}
	fix := fmt.Sprintf("Start it, or read its log for why it cannot register. If it is gone for good, run `troupe broker forget %s`.", gone.Node.Name)
	if gone.Empty {
		fix = fmt.Sprintf("It was drained and empty. Run `troupe broker forget %s`, or start it again.", gone.Node.Name)
	}
	d.find(messages.Diagnosis_Finding_NO_MASTER, true,
		"It has left the routes, so its queues are neither written nor read. It was last seen "+span(gone.AgoMs)+" ago.", fix)
}

// checkListing finds what keeps clients away from a group that runs.
func (d *doctor) checkListing(group *local.Roster_Group) {
	d.subject = "broker " + group.Name
	if group.Members[0].Node.Draining {
		d.checkDraining(group)
	}
	if group.Wiped {
		d.find(messages.Diagnosis_Finding_WRITE_PERMISSION_WIPED, false,
			"Its write permission was wiped on this name server, whose routes therefore send it no messages.",
			"Run `mqadmin addWritePerm -b "+group.Name+"`. It also ends when its master restarts or changes. To retire it, use `troupe broker drain "+group.Name+"`.")
	}
	for _, m := range group.Members {
		if m.Node.GroupAddress != group.GroupAddress {
			d.find(messages.Diagnosis_Finding_GROUP_ADDRESS_DIFFERS, false,
				fmt.Sprintf("Its member at %s has %s as its groupAddress, and the routes have %s. They will change if that member becomes the master.",
					m.Node.Address, cmp.Or(m.Node.GroupAddress, "nothing"), cmp.Or(group.GroupAddress, "none")),
				"Give every broker of that name the same groupAddress, and restart those that had another.")
		}
	}
}

func (d *doctor) checkDraining(group *local.Roster_Group) {
	problem := "It is draining, so the routes send it no new messages."
	fix := fmt.Sprintf("See what is left on it with `troupe broker drain %s`.", group.Name)
	if group.Empty {
		problem += " Nothing is left on it."
		fix = fmt.Sprintf("Stop it, and run `troupe broker forget %s`.", group.Name)
	}
	fix += fmt.Sprintf(" To put it back in service, run `troupe broker drain %s --undo`.", group.Name)
	d.find(messages.Diagnosis_Finding_DRAINING, false, problem, fix)
}
