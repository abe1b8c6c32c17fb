package roster

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/troupemq/troupe/messages"
)

// Founder names the member that starts a new group, and gives the highest term that any has seen.
// conflict is set instead if the group would have to give up some member's messages.
func Founder(greetings []*messages.Greeting) (name string, term uint64, conflict string) {
	founder := slices.MaxFunc(greetings, compareFounders)
	for _, greeting := range greetings {
		term = max(term, greeting.Term)
		if greeting.Shape.HasMessages && greeting.Shape.LogId != founder.Shape.LogId {
			return "", 0, fmt.Sprintf("%s and %s have the messages of different logs; keep both folders, and start one of the two members on a new one", founder.Name, greeting.Name)
		}
	}
	return founder.Name, term, ""
}

// compareFounders prefers a log that has messages, then the later and longer one, then the first name.
func compareFounders(a, b *messages.Greeting) int {
	rank := func(shape *messages.LogShape) []uint64 {
		rank := []uint64{0, 0, uint64(shape.End)}
		if shape.HasMessages {
			rank[0] = 1
		}
		if len(shape.Terms) > 0 {
			rank[1] = shape.Terms[len(shape.Terms)-1].Term
		}
		return rank
	}
	return cmp.Or(slices.Compare(rank(a.Shape), rank(b.Shape)), cmp.Compare(b.Name, a.Name))
}
