package replica

import (
	"bytes"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
)

// readEntries puts the next piece of the log in an answer, reading outside the actor.
func (s *shift) readEntries(result *messages.Fetched, logOffset, end, skipBytes int64, answer func(proto.Message)) {
	s.ctx.Go(func() error {
		entries, err := s.store.Entries(logOffset, end, fetchBytes)
		data := bytes.Join(entries, nil)
		data = data[min(skipBytes, int64(len(data))):]
		result.Entries, result.More = data[:min(len(data), partBytes)], len(data) > partBytes
		return err
	}, func(err error) {
		if err != nil {
			answer(messages.Errorf(messages.Error_UNAVAILABLE, "the broker cannot read its log: %v", err))
		} else {
			answer(result)
		}
	})
}

// copyLog gives out only what is applied and synced, which no crash or election changes.
func (s *shift) copyLog(msg *messages.CopyLog) {
	answer, applied := s.owed.Take(s.ctx), s.store.Applied()
	switch {
	case msg.LogId == 0:
		shape := s.shape()
		shape.End = applied
		s.ctx.Go(func() error { return s.opened.Do(s.store.Sync) }, func(err error) {
			if err != nil {
				answer(messages.Errorf(messages.Error_UNAVAILABLE, "the broker cannot sync its log: %v", err))
			} else {
				answer(&messages.Fetched{Shape: shape})
			}
		})
	case msg.LogId != s.store.ID() || msg.LogOffset < s.store.Start() || msg.LogOffset >= msg.End || msg.End > applied || msg.SkipBytes < 0:
		answer(messages.Errorf(messages.Error_NOT_FOUND, "the broker no longer has that part of the log; retention may have deleted it"))
	default:
		s.readEntries(new(messages.Fetched), msg.LogOffset, msg.End, msg.SkipBytes, answer)
	}
}
