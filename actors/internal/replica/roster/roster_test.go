package roster

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/troupemq/troupe/messages"
)

// group has a member for each letter: v votes, d votes and is down, c votes and is catching up,
// l is a learner, and - has not come. Their ids count from 1.
func group(letters string) (*messages.Membership, func(*messages.Member) Presence) {
	membership := &messages.Membership{Version: 5}
	for i, letter := range letters {
		one := &messages.Member{Name: fmt.Sprint("n", i), Id: uint64(i + 1), Voter: letter != 'l' && letter != '-'}
		if letter == '-' {
			one.Id = 0
		}
		membership.Members = append(membership.Members, one)
	}
	return membership, func(one *messages.Member) Presence {
		return map[byte]Presence{'v': InStep, 'l': InStep, 'c': CatchingUp}[letters[one.Name[1]-'0']]
	}
}

func TestANewGroupTakesWritesOnceOneVoterMayBeLost(t *testing.T) {
	for letters, want := range map[string]bool{"v": true, "vl": false, "vv": true, "vvl": false, "vv-": false, "vvv": true,
		"vvv-": true, "vvlll": false, "vvvll": true, "vvvllll": false, "vvvvlll": true} {
		membership, _ := group(letters)
		assert.Equal(t, want, Formed(membership), letters)
	}
}

func TestTheRiskNamesWhatIsMissing(t *testing.T) {
	for letters, want := range map[string]string{
		"v": "it has only 1 voter", "vv": "it has only 2 voters", "vvv": "", "vvvl": "", "vvvv": "", "vvvvd": "",
		"vvl": "n2 is catching up", "vcv": "n1 is catching up", "vv-": "n2 has not joined", "vvvd": "n3 is out of touch",
		"vvvdc": "n3 is out of touch, n4 is catching up",
	} {
		assert.Equal(t, want, Risk(group(letters)), letters)
	}
}

func TestAChangeIsCommittedOnlyWithProof(t *testing.T) {
	change := Change{LogID: 7, Index: 9, Term: 2, LogEnd: 100}
	has := func(id uint64, edits ...func(*messages.Greeting)) *messages.Greeting {
		greeting := &messages.Greeting{FollowerId: id, Term: 2, Shape: &messages.LogShape{LogId: 7, End: 100, Terms: []*messages.TermStart{{Term: 2}}}}
		for _, edit := range edits {
			edit(greeting)
		}
		return greeting
	}
	applied := func(g *messages.Greeting) { g.Shape.Membership = &messages.Membership{Version: 9} }
	shorter := func(g *messages.Greeting) { g.Shape.End = 99 }
	otherEntry := func(g *messages.Greeting) {
		g.Shape.Terms = append(g.Shape.Terms, &messages.TermStart{Term: 3, LogOffset: 50})
	}
	type greetings = []*messages.Greeting
	for name, c := range map[string]struct {
		letters   string
		greetings greetings
		want      bool
	}{
		"the follower of two has it":   {"vvl", greetings{has(2)}, true},
		"only its author has it":       {"vvl", greetings{has(0)}, false},
		"only a learner has it":        {"vvl", greetings{has(3), has(2, shorter)}, false},
		"it came in a later term":      {"vvl", greetings{has(2, func(g *messages.Greeting) { g.Term = 3 })}, false},
		"one follower of three":        {"vvv", greetings{has(2)}, false},
		"one of four, heard twice":     {"vvvv", greetings{has(2), has(2)}, false},
		"two followers of four":        {"vvvv", greetings{has(2), has(3)}, true},
		"another has applied it":       {"vvv", greetings{has(0, applied)}, true},
		"another has applied another":  {"vvv", greetings{has(0, applied, otherEntry)}, false},
		"it is applied in another log": {"vvv", greetings{has(0, applied, func(g *messages.Greeting) { g.Shape.LogId = 8 })}, false},
	} {
		membership, _ := group(c.letters)
		assert.Equal(t, c.want, change.IsCommitted(membership, c.greetings), name)
	}
}
