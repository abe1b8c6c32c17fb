package grpcapi

import (
	"context"
	"errors"
	"time"

	v2 "github.com/apache/rocketmq-clients/golang/v5/protocol/v2"
	"google.golang.org/grpc/codes"
	grpcstatus "google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/troupemq/troupe/messages"
)

// This file writes the reply to a ReceiveMessage.

const (
	// maxReplyBytes ends a reply whose bodies have unpacked to this much. The other messages are given back.
	maxReplyBytes = 32 << 20
	// writeTimeout is how long a client has to read a reply.
	writeTimeout = 2 * time.Minute
	// undeliverablePause is how long a message stays invisible that could not be given to a client.
	undeliverablePause = 10 * time.Second
	settleTimeout      = 5 * time.Second
)

func sendStatus(stream receiveStream, status *v2.Status) error {
	return stream.Send(&v2.ReceiveMessageResponse{Content: &v2.ReceiveMessageResponse_Status{Status: status}})
}

func sendTime(stream receiveStream) error {
	return stream.Send(&v2.ReceiveMessageResponse{Content: &v2.ReceiveMessageResponse_DeliveryTimestamp{DeliveryTimestamp: timestamppb.Now()}})
}

// replyWithout writes a reply that has no messages.
func replyWithout(stream receiveStream, status *v2.Status) error {
	if err := sendStatus(stream, status); err != nil {
		return err
	}
	return sendTime(stream)
}

// reply writes messages. Only the end of a call interrupts a write, so one that has no
// deadline near writes on another goroutine, and is ended here if the client does not read.
func (c call) reply(stream receiveStream, found taken) error {
	deadline, ok := stream.Context().Deadline()
	if ok && time.Until(deadline) < writeTimeout {
		return c.writeOrGiveBack(stream, found)
	}
	written := make(chan error, 1)
	go func() { written <- c.writeOrGiveBack(stream, found) }()
	select {
	case err := <-written:
		return err
	case <-time.After(writeTimeout):
		return grpcstatus.Errorf(codes.DeadlineExceeded, "the client has not read the reply in %v", writeTimeout)
	}
}

// writeOrGiveBack gives all messages back unless the whole reply is written. Clients use none before they have that.
func (c call) writeOrGiveBack(stream receiveStream, found taken) error {
	cost := unsentCost(len(found.popped.Records))
	messages.LeaseOf(found.popped).Release()
	if status := c.takeUnsent(c.client, cost); status != nil {
		c.giveBackRest(found, found.popped.Records)
		return replyWithout(stream, status)
	}
	defer c.returnUnsent(c.client, cost)
	c.noteReply(found)
	err := sendStatus(stream, statusOK)
	if err == nil {
		err = c.writeMessages(stream, found)
	}
	if err == nil && stream.Context().Err() != nil {
		err = grpcstatus.FromContextError(stream.Context().Err()).Err()
	}
	if err == nil {
		err = sendTime(stream)
	}
	if err != nil {
		c.client.session.GiveBack(c.caller, found.broker, found.pop, found.popped)
	}
	return err
}

// writeMessages stops at a message that cannot be delivered, since those after it may be of its message group.
func (c call) writeMessages(stream receiveStream, found taken) error {
	topic := &v2.Resource{Name: found.pop.Topic} // a message from the retry topic gets its own back
	next, replyBytes := new(delivery), 0
	for rest := found.popped.Records; len(rest) > 0; {
		if replyBytes >= maxReplyBytes {
			c.giveBackRest(found, rest)
			return nil
		}
		record, after, err := messages.CutRecord(rest)
		if err != nil {
			return grpcstatus.Errorf(codes.Internal, "broker %s: %v", found.broker, err)
		}
		unpacked, err := c.unpack(stream.Context(), record)
		if errors.Is(err, errNoRoom) {
			c.giveBackRest(found, rest)
			return nil
		}
		var message *v2.Message
		if err == nil {
			message, err = next.fill(record, unpacked.body, topic, receiptHandle(found.broker, found.receiptOf(record)), c.client.language)
		}
		if err != nil {
			c.returnUnsent(c.client, unpacked.takenBytes)
			c.warnUndeliverable(record, err)
			c.endRenewal(stream.Context(), found.broker, found.pop, undeliverablePause, found.receiptOf(record))
			c.giveBackRest(found, after)
			return nil
		}
		err = stream.Send(&v2.ReceiveMessageResponse{Content: &v2.ReceiveMessageResponse_Message{Message: message}})
		c.returnUnsent(c.client, unpacked.takenBytes)
		if err != nil {
			return err
		}
		replyBytes += len(message.Body)
		rest = after
	}
	return nil
}

func (c call) giveBackRest(found taken, records []byte) {
	if len(records) > 0 {
		c.client.session.GiveBack(c.caller, found.broker, found.pop, &messages.Popped{Records: records, Ticket: found.popped.Ticket})
	}
}

// endRenewal has messages that may not have been delivered return after a time, perhaps to a client that can
// take them. That counts as a failed attempt, so at last they become dead letters.
func (c call) endRenewal(ctx context.Context, broker string, pop *messages.Pop, after time.Duration, receipts ...*messages.Receipt) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), settleTimeout)
	defer cancel()
	// This fails only with the broker, and a broker that starts again renews nothing.
	_, _ = ask[*messages.ReceiptsSettled](ctx, c, broker, &messages.SettleReceipts{
		Group: pop.Group, Topic: pop.Topic, Receipts: receipts, Outcome: messages.SettleReceipts_CHANGE_INVISIBLE, InvisibleMs: after.Milliseconds(),
	})
}

func (t taken) receiptOf(record messages.Record) *messages.Receipt {
	return t.popped.ReceiptOf(record, t.pop)
}
