package e2e

import (
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/troupemq/troupe/cmd/internal/lean"
)

// A search by time would miss a message whose store time is before it was due.
func TestTimedMessageIsNotStampedBeforeItIsDue(t *testing.T) {
	parallel(t)
	const senders, each = 16, 500
	queue := newQueue(t, shared)
	var sending sync.WaitGroup
	for range senders {
		broker := dial(t, shared.Broker)
		sending.Go(func() {
			for n := range each {
				due := strconv.FormatInt(time.Now().UnixMilli()+int64(n%3), 10)
				_, err := broker.Send(queue, lean.Message{Body: []byte(due), Properties: lean.Fields{"TIMER_DELIVER_MS": due}})
				assert.NoError(t, err)
			}
		})
	}
	sending.Wait()
	broker, early := dial(t, shared.Broker), 0
	must(broker.AwaitMaxOffset(queue, senders*each, patience))(t)
	for _, record := range must(broker.ReadAll(queue))(t) {
		if record.StoreUnixMillis < must(strconv.ParseInt(string(record.Body), 10, 64))(t) {
			early++
		}
	}
	assert.Zero(t, early)
}
