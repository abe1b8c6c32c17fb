package grpcapi

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"testing"

	v2 "github.com/apache/rocketmq-clients/golang/v5/protocol/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/remote/internal/grpcport"
)

func TestOnlyAlikeCallsShareARequestAndOnlyUpToItsSize(t *testing.T) {
	const limit = 30
	var c combiner[string, string]
	key := combineKey{interest: interest{topic: "orders"}}
	first, _ := c.add(key, "a", 10, limit)
	second, place := c.add(key, "b", 20, limit)
	require.Same(t, first, second)
	assert.Equal(t, 1, place)
	assert.Equal(t, []string{"a", "b"}, first.parts)

	s := overFake(t, asUsual)
	someone, _ := s.begin(from(t.Context(), "someone"))
	defer someone.end()
	for name, next := range map[string]struct {
		key  combineKey
		size int
	}{
		"too large":      {key, limit},
		"another topic":  {combineKey{interest: interest{topic: "refunds"}}, 1},
		"another caller": {combineKey{caller: someone.caller, interest: key.interest}, 1},
	} {
		c.open = nil
		before, _ := c.add(key, "a", 1, limit)
		after, place := c.add(next.key, "b", next.size, limit)
		assert.NotSame(t, before, after, name)
		assert.Zero(t, place, name)
	}
	leaving := c.open[len(c.open)-1]
	c.close(leaving)
	after, _ := c.add(leaving.key, "c", 1, limit)
	assert.NotSame(t, leaving, after)
}

// onOneConnection gives calls one caller, so that they may share requests.
func (s *Service) onOneConnection(t *testing.T) context.Context {
	ctx := from(t.Context(), "one")
	origin := grpcport.OriginOf(ctx)
	origin.Peer = s.relay.NewPeer(origin.Peer)
	return ctx
}

// numbersAsOffsets stores each message at the number in its body, and refuses the batches that begin with a multiple of 7.
func numbersAsOffsets(request proto.Message) proto.Message {
	send, ok := request.(*messages.Send)
	if !ok {
		return nil
	}
	sent, rest := new(messages.Sent), send.Records
	for batch, count := range send.Batches {
		for i := range count {
			var record messages.Record
			record, rest, _ = messages.CutRecord(rest)
			number, _ := strconv.ParseInt(string(record.Body()), 10, 64)
			sent.QueueOffsets, sent.LogOffsets = append(sent.QueueOffsets, number), append(sent.LogOffsets, number)
			if i == 0 && number%7 == 0 {
				sent.Refusals = append(sent.Refusals, &messages.Sent_Refusal{Batch: uint32(batch), Error: messages.Errorf(messages.Error_BAD_MESSAGE, "no %d", number)})
			}
		}
	}
	return sent
}

func TestCallsThatShareASendGetTheirOwnResults(t *testing.T) {
	s := overFake(t, numbersAsOffsets)
	ctx := s.onOneConnection(t)
	var calls sync.WaitGroup
	for call := range 500 {
		calls.Go(func() {
			request, first := new(v2.SendMessageRequest), call*10
			for i := range 1 + call%3 {
				request.Messages = append(request.Messages, &v2.Message{Topic: orders, Body: fmt.Append(nil, first+i), SystemProperties: &v2.SystemProperties{MessageId: "id"}})
			}
			reply, _ := s.SendMessage(ctx, request)
			assert.Len(t, reply.Entries, len(request.Messages))
			for i, entry := range reply.Entries {
				if first%7 == 0 {
					assert.Equal(t, fmt.Sprint("no ", first), entry.Status.Message)
				} else {
					assert.Equal(t, v2.Code_OK, entry.Status.Code)
					assert.EqualValues(t, first+i, entry.Offset)
				}
			}
		})
	}
	calls.Wait()
}

func TestAcknowledgementsThatShareARequestGetTheirOwnResults(t *testing.T) {
	s := overFake(t, func(request proto.Message) proto.Message {
		settle, ok := request.(*messages.SettleReceipts)
		if !ok {
			return nil
		}
		settled := new(messages.ReceiptsSettled)
		for i, receipt := range settle.Receipts {
			if receipt.Offset%7 == 0 {
				settled.Refusals = append(settled.Refusals, &messages.ReceiptsSettled_Refusal{Receipt: uint32(i), Error: messages.Errorf(messages.Error_NOT_FOUND, "stale")})
			}
		}
		return settled
	})
	ctx := s.onOneConnection(t)
	var calls sync.WaitGroup
	for call := range int64(500) {
		calls.Go(func() {
			request, first := &v2.AckMessageRequest{Topic: orders, Group: orders}, call*10
			for i := range 1 + call%3 {
				request.Entries = append(request.Entries, &v2.AckMessageEntry{ReceiptHandle: receiptHandle("a", &messages.Receipt{Offset: first + i, Ticket: 1000})})
			}
			reply, _ := s.AckMessage(ctx, request)
			assert.Len(t, reply.Entries, len(request.Entries))
			for i, entry := range reply.Entries {
				assert.Equal(t, (first+int64(i))%7 != 0, entry.Status.Code == v2.Code_OK)
			}
		})
	}
	calls.Wait()
}

func TestACallThatEndsDoesNotWaitForTheRequestThatItShares(t *testing.T) {
	var c combiner[string, string]
	c.add(combineKey{}, "a", 1, 2)
	ended, end := context.WithCancel(t.Context())
	end()
	_, refusal := c.ask(ended, combineKey{}, "b", 1, 2, nil)
	assert.Equal(t, messages.Error_UNCERTAIN, refusal.GetCode())
}
