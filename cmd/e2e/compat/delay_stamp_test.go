package compat

import (
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/troupemq/troupe/cmd/internal/rmqclient"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

// A search by time would miss a message whose store time is before it was due.
func TestTimedMessageIsNotStampedBeforeItIsDue(t *testing.T) {
	Parallel(t)
	const senders, each = 16, 500
	queue := NewQueue(t, SharedServer)
	var sending sync.WaitGroup
	for range senders {
		broker := Dial(t, SharedServer.Broker)
		sending.Go(func() {
			for n := range each {
				due := strconv.FormatInt(time.Now().UnixMilli()+int64(n%3), 10)
				_, err := broker.Send(queue, rmqclient.Message{Body: []byte(due), Properties: rmqclient.Fields{"TIMER_DELIVER_MS": due}})
				assert.NoError(t, err)
			}
		})
	}
	sending.Wait()
	broker, early := Dial(t, SharedServer.Broker), 0
	Must(broker.AwaitMaxOffset(queue, senders*each, Timeout))(t)
	for _, record := range Must(broker.ReadAll(queue))(t) {
		if record.StoreUnixMillis < Must(strconv.ParseInt(string(record.Body), 10, 64))(t) {
			early++
		}
	}
	assert.Zero(t, early)
}
