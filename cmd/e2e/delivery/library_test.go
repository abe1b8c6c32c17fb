//go:build delivery

package delivery

import (
	"fmt"
	"strings"
	"sync/atomic"
)

// library is one of RocketMQ's official clients. Each producer and consumer that it starts has
// connections of its own, as if it were a program of its own.
type library interface {
	// name is fit for the name of a group.
	name() string
	startProducer(nameServer string) (producer, error)
	startConsumer(nameServer string, wants Subscription, record func(Delivery)) (consumer, error)
}

type producer interface {
	// send fails unless the status is SEND_OK. A body is the message's id, a space and any text.
	send(topic, tag, body string) (Position, error)
	stop() error
}

// consumer is a push consumer. While it is suspended it makes no pull, and goes on committing.
type consumer interface {
	suspend() error
	resume() error
	stop() error
}

// failsOnce ends the id of a message whose first delivery the handlers fail.
const failsOnce = "-fails-once"

var lastName atomic.Int64

func unique(kind string) string { return fmt.Sprintf("%s-%d", kind, lastName.Add(1)) }

func tagExpression(wants Subscription) string {
	if len(wants.Tags) == 0 {
		return "*"
	}
	return strings.Join(wants.Tags, " || ")
}

// newDelivery describes a handler's call. It works out the topic that the message was stored in,
// since the clients show a retry under its first topic.
func newDelivery(id string, to Subscription, retries int, at Position) Delivery {
	at.Topic = to.Topic
	if retries > 0 {
		at.Topic = "%RETRY%" + to.Group
	}
	return Delivery{ID: id, To: to, Position: at, Failed: retries == 0 && strings.HasSuffix(id, failsOnce)}
}
