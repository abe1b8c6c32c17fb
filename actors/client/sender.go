package client

import (
	"context"
	"fmt"

	"github.com/troupemq/troupe/actors/client/internal/produce"
)

// Sender sends many messages with no result for each: Flush says whether all are stored, and names those
// that are not. They are routed, ordered and retried as those of SendAsync. It is for one goroutine at a time.
type Sender struct {
	client *Client
	// taken counts the messages since the last Flush. Each is stored, or in underWay, or in failed.
	taken    int
	underWay []span
	failed   []Failure
}

// span is some of a Sender's messages that follow each other in one send.
type span struct {
	send *produce.Send
	// The first one is number first for the Sender, and has the index at in the send.
	first, at, count int
}

// NewSender returns a Sender. It needs no closing.
func (c *Client) NewSender() *Sender { return &Sender{client: c} }

// Send starts a send that goes on until ctx ends. It waits only while 32 MiB of the client's messages are unacknowledged.
//
// With an error, which is a *SendError, the message is not taken. Once it knows that an earlier message
// has failed, a Sender takes no more until Flush has reported that.
func (s *Sender) Send(ctx context.Context, m Message) error {
	if len(s.failed) > 0 {
		return &SendError{Err: fmt.Errorf("an earlier message has failed, and Flush says which: %w", s.failed[0].Err)}
	}
	send, index, err := s.client.submit(ctx, &m, nil, false, newID())
	if err != nil {
		return err
	}
	s.taken++
	if n := len(s.underWay); n > 0 {
		if last := &s.underWay[n-1]; last.send == send && last.at+last.count == index {
			last.count++
			return nil
		}
	}
	s.underWay = append(s.underWay, span{send: send, first: s.taken - 1, at: index, count: 1})
	for len(s.underWay) > 0 && isClosed(s.underWay[0].send.Done) {
		s.collectFirst()
	}
	return nil
}

// Flush waits for the messages taken since the last Flush. It returns nil if all are stored, and else a
// *FlushError. If ctx ends first it returns that cause, and the next Flush covers these messages too.
func (s *Sender) Flush(ctx context.Context) error {
	for len(s.underWay) > 0 {
		done := s.underWay[0].send.Done
		select {
		case <-done:
		case <-ctx.Done():
		}
		if !isClosed(done) {
			return fmt.Errorf("troupe: some messages have no result yet: %w", context.Cause(ctx))
		}
		s.collectFirst()
	}
	taken, failed := s.taken, s.failed
	s.taken, s.failed = 0, nil
	if len(failed) == 0 {
		return nil
	}
	return &FlushError{Taken: taken, Failed: failed}
}

// collectFirst takes the results of the first span, which has finished.
func (s *Sender) collectFirst() {
	finished := s.underWay[0]
	s.underWay[0], s.underWay = span{}, s.underWay[1:]
	for i := range finished.count {
		if outcome, _ := finished.send.Outcome(finished.at + i); outcome.Err != nil {
			s.failed = append(s.failed, Failure{Index: finished.first + i, Err: outcome.Err})
		}
	}
}

func isClosed(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}

// FlushError lists the messages that have failed. All others are stored.
type FlushError struct {
	// Taken is how many messages the Sender had taken since the Flush before.
	Taken int
	// Failed is in the order of the calls, and has at least one.
	Failed []Failure
}

// Failure is the result of one of a Sender's messages.
type Failure struct {
	// Index counts the messages taken since the Flush before, from 0.
	Index int
	// Err is what Client.Send would have returned.
	Err error
}

func (e *FlushError) Error() string {
	return fmt.Sprintf("troupe: %d of %d messages have failed; message %d: %v", len(e.Failed), e.Taken, e.Failed[0].Index, e.Failed[0].Err)
}

// Unwrap returns the first failure.
func (e *FlushError) Unwrap() error { return e.Failed[0].Err }
