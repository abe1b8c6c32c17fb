package rmqclient

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"time"
)

// Reader is the part of a Conn that an Audit needs.
type Reader interface {
	AwaitMaxOffset(queue Queue, want int64, patience time.Duration) (int64, error)
	Pull(queue Queue, offset int64) (Pulled, error)
}

// Audit holds a broker to its acknowledgements.
type Audit struct {
	Queues []Queue
	// Skip is how many acknowledgements to pass over after each pull, though never a queue's last.
	// With 0 every message is read back.
	Skip int
}

// Check fails unless no offset was given out twice, every queue reaches past its last
// acknowledged offset, and each message read back is the one that was acknowledged there.
func (a Audit) Check(broker Reader, acks []Ack) error {
	byQueue := make([][]Ack, len(a.Queues))
	for _, ack := range acks {
		byQueue[ack.Queue] = append(byQueue[ack.Queue], ack)
	}
	for i, acks := range byQueue {
		if len(acks) == 0 {
			continue
		}
		if err := a.checkQueue(broker, a.Queues[i], acks); err != nil {
			return fmt.Errorf("%s: %w", a.Queues[i], err)
		}
	}
	return nil
}

func (a Audit) checkQueue(broker Reader, queue Queue, acks []Ack) error {
	slices.SortFunc(acks, func(x, y Ack) int { return cmp.Compare(x.Offset, y.Offset) })
	for i := 1; i < len(acks); i++ {
		if acks[i].Offset == acks[i-1].Offset {
			return fmt.Errorf("offset %d was acknowledged twice", acks[i].Offset)
		}
	}
	if _, err := broker.AwaitMaxOffset(queue, acks[len(acks)-1].Offset+1, Patience); err != nil {
		return err
	}
	for len(acks) > 0 {
		pulled, err := broker.Pull(queue, acks[0].Offset)
		if err != nil {
			return err
		}
		before := len(acks)
		for _, record := range pulled.Records {
			if len(acks) == 0 || record.Offset != acks[0].Offset {
				continue
			}
			if record.Queue != queue || !acks[0].ID.matches(record) {
				return fmt.Errorf("offset %d does not hold the message that was acknowledged there", record.Offset)
			}
			acks = acks[1:]
		}
		if len(acks) == before {
			return fmt.Errorf("offset %d was acknowledged but cannot be read: the pull got code %d", acks[0].Offset, pulled.Code)
		}
		acks = acks[max(0, min(a.Skip, len(acks)-1)):]
	}
	return nil
}

func (id ID) matches(record Record) bool {
	return bytes.Equal(record.Body, id.body()) &&
		record.Property("UNIQ_KEY") == string(id.appendUniqueKey(nil)) &&
		record.Property("KEYS") == string(id.appendHex(nil)) &&
		record.Property("TAGS") == loadTag
}
