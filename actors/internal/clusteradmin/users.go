package clusteradmin

import (
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
)

// listUsers returns the users of each broker group. It has nil for one that does not say, as an older release does not.
func (j *job) listUsers() []*messages.Users {
	if len(j.brokers) < 2 {
		return nil
	}
	return each(j, j.brokers, func(b *broker) (users *messages.Users) {
		if !j.unreachable[b.String()] {
			users, _ = ask[*messages.Users](j, b, &messages.ListUsers{})
		}
		return users
	})
}

// checkUsers finds the broker groups whose users or policies are not the first one's. It cannot see passwords.
func (d *doctor) checkUsers(brokers []*broker, users []*messages.Users) {
	first := -1
	for i, own := range users {
		switch {
		case !own.GetEnforced():
		case first < 0:
			first = i
		case !proto.Equal(own, users[first]):
			d.subject = "broker " + brokers[i].name
			d.find(messages.Diagnosis_Finding_USERS_DIFFER, false,
				fmt.Sprintf("Its users or their policies differ from those of %s, so a client may be refused by one of the two.", brokers[first].name),
				"See how with `troupe user list` and `troupe acl list`, and run `troupe user copy` with the broker that is right.")
		}
	}
}
