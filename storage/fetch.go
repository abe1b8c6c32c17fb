package storage

import (
	"errors"

	"github.com/troupemq/troupe/messages"
)

// messageFrame returns the applied frame at a log offset if it has a message, and otherwise nil.
func (s *Store) messageFrame(logOffset int64) (frame, error) {
	applied := s.Applied()
	if logOffset < 0 || logOffset >= applied {
		return nil, nil
	}
	reader := logReader{log: s.log}
	defer reader.close()
	f, err := s.readFrame(&reader, logOffset, func() ([]byte, error) {
		data, err := reader.read(logOffset, frameHeaderBytes)
		if err == nil && plausibleFrame(data, applied-logOffset) {
			return reader.read(logOffset, frameLength(data))
		}
		return data, err
	})
	if errors.Is(err, errExpired) {
		return nil, nil
	}
	if f != nil && f.kind().recordAt() > 0 {
		return f, nil
	}
	return nil, err
}

// Message returns the message at a log offset, whether it is in a queue or held back, or nil.
func (s *Store) Message(logOffset int64) (messages.Record, error) {
	f, err := s.messageFrame(logOffset)
	if f == nil {
		return nil, err
	}
	return f.record(), nil
}

// Queued is Message for those that are in a queue.
func (s *Store) Queued(logOffset int64) (messages.Record, error) {
	f, err := s.messageFrame(logOffset)
	if f == nil {
		return nil, err
	}
	_, record, _ := f.message()
	return record, nil
}

// Held returns the timer or half message at a log offset. Its record is empty if
// there is none with that handle.
func (s *Store) Held(handle, logOffset int64) (*messages.Held, error) {
	held := &messages.Held{Handle: handle, LogOffset: logOffset}
	f, err := s.messageFrame(logOffset)
	if f == nil || f.kind() != kindTimer && f.kind() != kindHalf || f.handle() != handle {
		return held, err
	}
	if held.Generation, held.Record = f.generation(), f.record(); f.kind() == kindTimer {
		held.DueMs = f.dueMS()
	}
	return held, nil
}
