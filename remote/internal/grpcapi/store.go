package grpcapi

import (
	"context"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/buffer"
	"github.com/troupemq/troupe/remote/internal/relay"
)

// This file takes encoded messages to a broker.

// maxCombinedBytes bounds the records of calls that share a Send.
const maxCombinedBytes = 64 << 10

// sendPart is one call's batch.
type sendPart struct {
	records  buffer.Buffer
	messages int
}

// stored is a broker's answer to a Send.
type stored struct {
	broker string
	sent   *messages.Sent
}

// store sends batches to the first of some brokers that takes them. It takes over records.
func (c call) store(ctx context.Context, found route, to relay.Targets, records buffer.Buffer, counts []uint32) (stored, *messages.Error) {
	request := &messages.Send{Records: records.Bytes, Batches: counts}
	if found.on(to.Groups[0]) != nil { // one that has just left the route is not to make the topic again
		request.TemplateTopic, request.TemplateQueues = messages.TemplateTopic, templateQueues
	}
	sent, broker, attempts, refusal := relay.Send(ctx, c.client.session, c.caller, to, request)
	if refusal != nil {
		return stored{}, refusal
	}
	if attempts == 1 { // a broker that has refused may still be reading the records
		records.Release()
	}
	total := 0
	for _, count := range counts {
		total += int(count)
	}
	if len(sent.QueueOffsets) != total || len(sent.LogOffsets) != total {
		return stored{}, messages.Errorf(messages.Error_UNCERTAIN, "the broker's answer does not fit the send")
	}
	return stored{broker, sent}, nil
}

// storeTogether makes one Send of several calls' batches, and gives each the answer that it would have had alone.
func (c call) storeTogether(ctx context.Context, found route, to relay.Targets, parts []sendPart) ([]stored, *messages.Error) {
	records, counts := parts[0].records, make([]uint32, len(parts))
	for i, part := range parts {
		counts[i] = uint32(part.messages)
		if i > 0 {
			records.Grow(len(part.records.Bytes))
			records.Bytes = append(records.Bytes, part.records.Bytes...)
			part.records.Release()
		}
	}
	whole, refusal := c.store(ctx, found, to, records, counts)
	if refusal != nil {
		return nil, refusal
	}
	results, from := make([]stored, len(parts)), 0
	for i, part := range parts {
		end := from + part.messages
		sent := &messages.Sent{QueueOffsets: whole.sent.QueueOffsets[from:end], LogOffsets: whole.sent.LogOffsets[from:end], Shortfall: whole.sent.Shortfall}
		results[i], from = stored{whole.broker, sent}, end
	}
	for _, one := range whole.sent.Refusals {
		results[one.Batch].sent.Refusals = []*messages.Sent_Refusal{{Error: one.Error}}
	}
	return results, nil
}
