package rmqclient

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"time"
)

const (
	codePull      = 11
	codeFindByKey = 12
	codeMaxOffset = 30
	codeMinOffset = 31
	codeSend      = 310

	pullMayBeHeld       = 2
	pullHasSubscription = 4
	pullBatch           = 32
	clientGroup         = "lean"
	logOffsetDigits     = 16 // at the end of an offset id
)

// Message is what a producer sends.
type Message struct {
	Tag        string
	Body       []byte
	Properties Fields
	Retries    int // for a send to a retry topic
}

// Sent is where a broker says that it put a message.
type Sent struct {
	Queue     Queue
	Offset    int64
	LogOffset int64
}

// Send sends one message and waits for the answer. A negative queue id lets the broker choose.
func (c *Conn) Send(queue Queue, message Message) (Sent, error) {
	properties := "WAIT\x01true\x02"
	if message.Tag != "" {
		properties += "TAGS\x01" + message.Tag + "\x02"
	}
	for name, value := range message.Properties {
		properties += name + "\x01" + value + "\x02"
	}
	reply, err := c.ask(codeSend, object{
		"a": clientGroup, "b": queue.Topic, "c": "TBW102", "d": "4", "e": queue.ID, "f": "0",
		"g": time.Now().UnixMilli(), "h": "0", "i": properties,
		"j": message.Retries, "k": "false", "m": "false",
	}, message.Body)
	if err != nil {
		return Sent{}, err
	}
	id, idErr := reply.number("queueId")
	offset, offsetErr := reply.number("queueOffset")
	offsetID := reply.Fields["msgId"]
	logOffset, logOffsetErr := strconv.ParseInt(offsetID[max(0, len(offsetID)-logOffsetDigits):], 16, 64)
	return Sent{Queue{queue.Topic, int(id)}, offset, logOffset}, errors.Join(idErr, offsetErr, logOffsetErr)
}

// Pulled is the answer to a pull.
type Pulled struct {
	Code           int // Success, NothingNew, PullAgain or OffsetMoved
	Next, Min, Max int64
	Records        []Record
}

// Pull asks for up to 32 messages from offset on. The answer comes at once.
func (c *Conn) Pull(queue Queue, offset int64) (Pulled, error) {
	wait, err := c.BeginPull(queue, offset, 0)
	if err != nil {
		return Pulled{}, err
	}
	return wait()
}

// BeginPull sends a pull that the broker may hold while there is nothing new.
// The connection can make other calls before wait collects the answer.
func (c *Conn) BeginPull(queue Queue, offset int64, hold time.Duration) (wait func() (Pulled, error), err error) {
	c.lastOpaque++
	opaque := c.lastOpaque
	if err := c.write(appendPull(nil, opaque, queue, offset, hold)); err != nil {
		return nil, err
	}
	return func() (Pulled, error) { return c.awaitPulled(opaque) }, nil
}

func (c *Conn) awaitPulled(opaque int) (Pulled, error) {
	reply, err := c.await(opaque)
	if err != nil {
		return Pulled{}, err
	}
	switch reply.Code {
	case Success, NothingNew, PullAgain, OffsetMoved:
	default:
		return Pulled{}, &Refusal{reply.Code, reply.Remark}
	}
	next, nextErr := reply.number("nextBeginOffset")
	low, lowErr := reply.number("minOffset")
	high, highErr := reply.number("maxOffset")
	records, recordsErr := DecodeRecords(reply.Body)
	return Pulled{reply.Code, next, low, high, records}, errors.Join(nextErr, lowErr, highErr, recordsErr)
}

// ReadAll reads a queue to its end, going wherever the broker sends it, as a consumer does.
func (c *Conn) ReadAll(queue Queue) ([]Record, error) {
	var records []Record
	for offset := int64(0); ; {
		pulled, err := c.Pull(queue, offset)
		if err != nil || pulled.Code == NothingNew {
			return records, err
		}
		if pulled.Next <= offset {
			return records, fmt.Errorf("%s: a pull at %d got code %d and next offset %d", queue, offset, pulled.Code, pulled.Next)
		}
		records, offset = append(records, pulled.Records...), pulled.Next
	}
}

// MinOffset is the offset of the oldest message that a queue keeps.
func (c *Conn) MinOffset(queue Queue) (int64, error) {
	return c.offset(codeMinOffset, queue.with(object{}))
}

// MaxOffset is the offset after the last message that can be read.
func (c *Conn) MaxOffset(queue Queue) (int64, error) {
	return c.offset(codeMaxOffset, queue.with(object{}))
}

// AwaitMaxOffset returns a queue's max offset as soon as it is at least want.
// A broker may acknowledge a message a moment before it can be read.
func (c *Conn) AwaitMaxOffset(queue Queue, want int64, patience time.Duration) (int64, error) {
	for deadline := time.Now().Add(patience); ; time.Sleep(2 * time.Millisecond) {
		got, err := c.MaxOffset(queue)
		if err != nil || got >= want {
			return got, err
		}
		if time.Now().After(deadline) {
			return got, fmt.Errorf("%s ends at %d, short of %d", queue, got, want)
		}
	}
}

func (c *Conn) offset(code int, fields object) (int64, error) {
	reply, err := c.ask(code, fields, nil)
	if err != nil {
		return 0, err
	}
	return reply.number("offset")
}

// FindByKey looks up the messages of a topic that have a key. With none, the refusal is NotFound.
func (c *Conn) FindByKey(topic, key string) ([]Record, error) {
	reply, err := c.ask(codeFindByKey, object{
		"topic": topic, "key": key, "maxNum": "64", "beginTimestamp": "0", "endTimestamp": int64(math.MaxInt64),
	}, nil)
	if err != nil {
		return nil, err
	}
	return DecodeRecords(reply.Body)
}
