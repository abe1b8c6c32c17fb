package view

import "sync/atomic"

// Meter counts messages since the broker started. Any actor may add to it.
type Meter struct {
	Messages, Bytes atomic.Int64
}

// Add counts messages that have bytes in all.
func (m *Meter) Add(messages, bytes int) {
	m.Messages.Add(int64(messages))
	m.Bytes.Add(int64(bytes))
}

// Delivered is the meter of what a group has pulled from a topic.
func (g *GroupLive) Delivered(topic string) *Meter {
	if meter := g.Pulled.Get(topic); meter != nil {
		return meter
	}
	meter, _ := g.Pulled.entries.LoadOrStore(topic, new(Meter))
	return meter.(*Meter)
}
