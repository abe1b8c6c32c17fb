package client

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/troupemq/troupe/messages"
)

// Move is what a reset has done to a group's offset on one queue.
type Move struct {
	Queue Queue
	// From is -1 if the group had no offset.
	From, To int64
}

// ResetOffsets moves a group, back or forward, to the first messages of a topic
// stored at or after a time. A time to come skips all there are. Consumers that are
// running follow. With an error, the moves are those on the brokers that did answer.
func (c *Client) ResetOffsets(ctx context.Context, group, topic string, t time.Time) ([]Move, error) {
	group, err := c.namespace.group(group)
	if err != nil {
		return nil, err
	}
	ctx, end, err := c.begin(ctx)
	if err != nil {
		return nil, err
	}
	defer end()
	route, err := c.route(ctx, topic)
	if err != nil {
		return nil, err
	}
	var moves []Move
	var failures []error
	for _, broker := range route.Brokers {
		moved, err := callMaster[*messages.Moved](ctx, c, addressOf(broker), &messages.ResetOffsets{Group: group, Topic: route.Topic, TimeMs: max(t.UnixMilli(), 0)})
		if err != nil {
			failures = append(failures, fmt.Errorf("broker %s: %w", broker.Name, err))
		}
		for _, queue := range moved.GetQueues() {
			moves = append(moves, Move{Queue{broker.Name, int(queue.QueueId)}, queue.From, queue.To})
		}
	}
	return moves, errors.Join(failures...)
}
