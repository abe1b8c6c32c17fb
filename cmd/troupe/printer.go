package main

import (
	"context"
	"io"
	"time"
	"unicode/utf8"

	"github.com/troupemq/troupe/actors/client"
)

// printer writes messages, one at a time and unbuffered: one that it accepts has left the process.
type printer struct {
	out  io.Writer
	json bool
	// limit is 0 for no limit.
	limit, printed int
	// stop is called at the limit, and on a failure.
	stop    func()
	failure error
}

func (p *printer) print(_ context.Context, d *client.Delivery) error {
	text, err := p.format(d)
	if err == nil {
		_, err = io.WriteString(p.out, text+"\n")
	}
	if p.printed++; err != nil || p.printed == p.limit {
		p.failure = err
		p.stop()
	}
	return err
}

// messageJSON has Body if the body is UTF-8, and otherwise BodyBase64.
type messageJSON struct {
	ID         string            `json:"id"`
	Topic      string            `json:"topic"`
	Broker     string            `json:"broker"`
	Queue      int               `json:"queue"`
	Offset     int64             `json:"offset"`
	SentAt     time.Time         `json:"sentAt"`
	StoredAt   time.Time         `json:"storedAt"`
	Retries    int               `json:"retries,omitempty"`
	Tag        string            `json:"tag,omitempty"`
	Keys       []string          `json:"keys,omitempty"`
	OrderKey   string            `json:"orderKey,omitempty"`
	Properties map[string]string `json:"properties,omitempty"`
	Body       *string           `json:"body,omitempty"`
	BodyBase64 []byte            `json:"bodyBase64,omitempty"`
}

func (p *printer) format(d *client.Delivery) (string, error) {
	if !p.json {
		return printable(string(d.Body)), nil
	}
	m := messageJSON{ID: d.ID, Topic: d.Topic, Broker: d.Queue.Broker, Queue: d.Queue.ID, Offset: d.Offset,
		SentAt: d.SentAt.UTC(), StoredAt: d.StoredAt.UTC(), Retries: d.Retries,
		Tag: d.Tag, Keys: d.Keys, OrderKey: d.OrderKey, Properties: d.Properties}
	if utf8.Valid(d.Body) {
		m.Body = new(string(d.Body))
	} else {
		m.BodyBase64 = d.Body
	}
	return jsonLine(m)
}
