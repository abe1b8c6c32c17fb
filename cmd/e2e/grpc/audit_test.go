//go:build grpc

package grpc

import (
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
)

// outcome is what a consumer did with one delivery.
type outcome int

const (
	// left is a delivery that the consumer did not acknowledge, so the message must return.
	left outcome = iota
	// uncertain is one whose acknowledgement may or may not have counted.
	uncertain
	acknowledged
)

// audit follows the messages of one consumer, by their bodies.
type audit struct {
	mu sync.Mutex
	// sent has those whose sends were acknowledged.
	sent       []string
	deliveries map[string][]outcome
}

func newAudit() *audit { return &audit{deliveries: map[string][]outcome{}} }

func (a *audit) noteSent(body string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.sent = append(a.sent, body)
}

func (a *audit) noteDelivery(body string, o outcome) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.deliveries[body] = append(a.deliveries[body], o)
}

func (a *audit) sentBodies() []string {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Clone(a.sent)
}

func (a *audit) deliveredCount() int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return len(a.deliveries)
}

// missing lists the messages that have not come, or have been left and have not come back.
func (a *audit) missing() (bodies []string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, body := range a.sent {
		if !slices.ContainsFunc(a.deliveries[body], func(o outcome) bool { return o != left }) {
			bodies = append(bodies, body)
		}
	}
	return bodies
}

// surplus lists the deliveries that came when every stored copy had been acknowledged.
func (a *audit) surplus(stored []string) (faults []string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	copies := map[string]int{}
	for _, body := range stored {
		copies[body]++
	}
	for body, outcomes := range a.deliveries {
		for i, o := range outcomes {
			if copies[body] <= 0 {
				faults = append(faults, fmt.Sprintf("%s, delivery %d", body, i+1))
			}
			if o == acknowledged {
				copies[body]--
			}
		}
	}
	return faults
}

// repeated lists the bodies that are stored more than once.
func repeated(stored []string) (bodies []string) {
	seen := map[string]bool{}
	for _, body := range stored {
		if seen[body] {
			bodies = append(bodies, body)
		}
		seen[body] = true
	}
	return bodies
}

func TestTheAuditFindsWhatIsLostOrReturns(t *testing.T) {
	a := newAudit()
	var stored []string
	for body, outcomes := range map[string][]outcome{
		"fine":         {left, uncertain, acknowledged},
		"stored twice": {acknowledged, acknowledged},
		"never came":   nil,
		"never back":   {left},
		"returned":     {acknowledged, uncertain},
	} {
		a.noteSent(body)
		stored = append(stored, body)
		for _, o := range outcomes {
			a.noteDelivery(body, o)
		}
	}
	a.noteDelivery("invented", acknowledged)

	assert.ElementsMatch(t, []string{"never came", "never back"}, a.missing())
	assert.ElementsMatch(t, []string{"returned, delivery 2", "invented, delivery 1"}, a.surplus(append(stored, "stored twice")))
	assert.Equal(t, []string{"stored twice"}, repeated(append(stored, "stored twice")))
}
