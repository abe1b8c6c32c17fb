package grpcapi

import (
	"context"
	"sync"

	v2 "github.com/apache/rocketmq-clients/golang/v5/protocol/v2"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
)

// maxStreams bounds one client's Telemetry streams. It opens one for each address in its routes.
const maxStreams = 16

// EndTransaction commits or rolls back a half message. The first decision stands.
func (s *Service) EndTransaction(ctx context.Context, request *v2.EndTransactionRequest) (*v2.EndTransactionResponse, error) {
	status := s.serve(ctx, func(c call) *v2.Status { return c.endTransaction(ctx, request) })
	return &v2.EndTransactionResponse{Status: status}, nil
}

func (c call) endTransaction(ctx context.Context, request *v2.EndTransactionRequest) *v2.Status {
	topic := request.Topic.GetName()
	if status := checkTopic(topic); status != nil {
		return status
	}
	if status := c.mayPublish(topic); status != nil {
		return status
	}
	id, status := parseTransactionID(request.TransactionId)
	if status != nil {
		return status
	}
	end := &messages.EndTransaction{Handle: id.handle, Stamp: id.stamp, ProducerGroup: topic}
	switch request.Resolution {
	case v2.TransactionResolution_COMMIT:
		end.Outcome = messages.EndTransaction_COMMIT
	case v2.TransactionResolution_ROLLBACK:
		end.Outcome = messages.EndTransaction_ROLLBACK
	}
	_, refusal := ask[*messages.Done](ctx, c, id.broker, end)
	return refusedAs(refusal, messages.Error_NOT_FOUND, v2.Code_INVALID_TRANSACTION_ID)
}

// check is a check-back that waits for a Telemetry stream to take it.
type check struct {
	id   transactionID
	half messages.Record
}

// checkQueue counts a client's Telemetry streams, and holds its check-backs for whichever is free.
type checkQueue struct {
	// ready has a signal while check-backs wait.
	ready chan struct{}

	mu      sync.Mutex
	streams int
	waiting []check
}

func (q *checkQueue) hasStream() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.streams > 0
}

func (q *checkQueue) openStream() *v2.Status {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.streams == maxStreams {
		return failure(v2.Code_TOO_MANY_REQUESTS, "the client has %d Telemetry streams, which is the limit", maxStreams)
	}
	q.streams++
	return nil
}

// closeStream reports whether that was the last stream, and then gives up the check-backs that waited.
func (q *checkQueue) closeStream() (last bool, dropped []check) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.streams--
	if q.streams > 0 {
		return false, nil
	}
	dropped, q.waiting = q.waiting, nil
	return true, dropped
}

// put reports whether there is a stream to take the check-back.
func (q *checkQueue) put(next check) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.streams == 0 {
		return false
	}
	q.waiting = append(q.waiting, next)
	q.signal()
	return true
}

func (q *checkQueue) take() (next check, ok bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.waiting) == 0 {
		return check{}, false
	}
	next = q.waiting[0]
	q.waiting[0] = check{}
	q.waiting = q.waiting[1:]
	q.signal()
	return next, true
}

func (q *checkQueue) signal() {
	select {
	case q.ready <- struct{}{}:
	default:
	}
}

// pushTo makes the function that takes what brokers push to a client. A check-back that
// there is no stream or no room for is dropped, and the broker asks again later.
func (s *Service) pushTo(c *client) func(broker string, push proto.Message) {
	return func(broker string, push proto.Message) {
		asked, ok := push.(*messages.CheckTransaction)
		if !ok {
			return
		}
		half, _, err := messages.CutRecord(asked.Record)
		// An EndTransaction names only a topic, so it cannot decide for a group of another name.
		if err != nil || string(half.Topic()) != asked.ProducerGroup {
			return
		}
		if s.takeUnsent(c, unsentCost(len(half))) != nil {
			return
		}
		if !c.checks.put(check{transactionID{broker, asked.Handle, asked.Stamp}, half}) {
			s.returnUnsent(c, unsentCost(len(half)))
		}
	}
}

// sendCheck writes the next check-back, if there is one.
func (c call) sendCheck(stream telemetryStream) error {
	next, ok := c.client.checks.take()
	if !ok {
		return nil
	}
	defer c.returnUnsent(c.client, unsentCost(len(next.half)))
	unpacked, err := c.unpack(stream.Context(), next.half)
	if err != nil {
		c.warnUndeliverable(next.half, err)
		return nil
	}
	defer c.returnUnsent(c.client, unpacked.takenBytes)
	message, err := new(delivery).fill(next.half, unpacked.body, &v2.Resource{Name: string(next.half.Topic())}, "", c.client.language)
	if err != nil {
		c.warnUndeliverable(next.half, err)
		return nil
	}
	command := &v2.RecoverOrphanedTransactionCommand{Message: message, TransactionId: next.id.String()}
	return stream.Send(&v2.TelemetryCommand{
		Status:  statusOK,
		Command: &v2.TelemetryCommand_RecoverOrphanedTransactionCommand{RecoverOrphanedTransactionCommand: command},
	})
}

func (c call) closeStream() {
	last, dropped := c.client.checks.closeStream()
	for _, unsent := range dropped {
		c.returnUnsent(c.client, unsentCost(len(unsent.half)))
	}
	if last {
		c.clients.expectGone(c.client)
	}
}
