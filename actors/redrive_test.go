package actors_test

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
)

// redriveOfADeadLetter stores a dead letter, and returns the request that a name server sends to redrive it.
func (r *testNode) redriveOfADeadLetter() *messages.SendBack {
	r.Helper()
	result[*messages.Done](r.begin(&messages.SendBack{Group: group, LogOffset: r.failedTimes(0), DelayLevel: -1}))
	dead := r.storedIn(deadLetterTopic)
	return &messages.SendBack{Group: group, LogOffset: dead[len(dead)-1].LogOffset(), Redrive: true}
}

func TestTwoRedrivesAtOnceDeliverOnce(t *testing.T) {
	for name, keyIndex := range map[string]bool{"with a key index": true, "without one": false} {
		t.Run(name, func(t *testing.T) {
			run(t, func(r *testNode) {
				redrive := r.redriveOfADeadLetter()
				resume := r.stallLog() // so that neither can find the other's copy
				first := r.begin(redrive)
				synctest.Wait()
				second := r.begin(redrive)
				synctest.Wait()
				resume()
				result[*messages.Done](first)
				second.refused(messages.Error_ALREADY_DONE)
				require.Len(r, r.storedIn(retryTopic), 1)
			}, func(r *testNode) { r.settings.KeyIndex = keyIndex })
		})
	}
}

func TestARedriveIsRememberedAfterARestart(t *testing.T) {
	run(t, func(r *testNode) {
		redrive := r.redriveOfADeadLetter()
		result[*messages.Done](r.begin(redrive))
		r.kill()
		r.begin(redrive).refused(messages.Error_ALREADY_DONE)

		// The copy has the same unique id, and is another dead letter when it dies.
		result[*messages.Done](r.begin(&messages.SendBack{Group: group, LogOffset: r.storedIn(retryTopic)[0].LogOffset(), DelayLevel: -1}))
		result[*messages.Done](r.begin(&messages.SendBack{Group: group, LogOffset: r.storedIn(deadLetterTopic)[1].LogOffset(), Redrive: true}))
		require.Len(r, r.storedIn(retryTopic), 2)
	}, func(r *testNode) { r.settings.KeyIndex = true })
}
