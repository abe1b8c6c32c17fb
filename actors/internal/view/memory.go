package view

import (
	"sync/atomic"

	"github.com/troupemq/troupe/actors/internal/catalog"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/budget"
)

// catalogMemory counts what is published against the budget. Every change of the catalog passes
// through here, whether it was decided on this broker, written by a leader or found in the store.
type catalogMemory struct {
	account *budget.Account
	// sizeBytes, textBytes and subscribersBytes add up to what the account holds.
	sizeBytes, textBytes, subscribersBytes atomic.Int64
}

func (m *catalogMemory) total() int64 {
	return m.sizeBytes.Load() + m.textBytes.Load() + m.subscribersBytes.Load()
}

// replaceTopic counts a change of a topic. Either may be nil.
func (m *catalogMemory) replaceTopic(before, after *messages.Topic) {
	m.sizeBytes.Add(catalog.SizeOf(after).Bytes() - catalog.SizeOf(before).Bytes())
	m.textBytes.Add(catalog.TextBytes(after) - catalog.TextBytes(before))
	m.account.Set(m.total())
}

func (m *catalogMemory) addGroups(count int) {
	m.sizeBytes.Add(catalog.Size{Groups: count}.Bytes())
	m.account.Set(m.total())
}

// replaceSubscriber counts a change of a record. Either may be nil.
func (m *catalogMemory) replaceSubscriber(before, after *messages.Subscriber) {
	bytesOf := func(record *messages.Subscriber) int64 {
		if record == nil {
			return 0
		}
		return catalog.SubscriberBytes + catalog.TextBytes(record)
	}
	m.subscribersBytes.Add(bytesOf(after) - bytesOf(before))
	m.account.Set(m.total())
}

// Room says how full the memory for the catalog is.
func (v *View) Room() catalog.Room { return v.RoomWith(catalog.Size{}) }

// RoomWith is Room for the writer, whose ledger has a size that may not be published yet.
func (v *View) RoomWith(decided catalog.Size) catalog.Room {
	used := v.Budget.Catalog.UsedBytes()
	return catalog.Room{
		UsedBytes:        used + max(decided.Bytes()-v.memory.sizeBytes.Load(), 0),
		LimitBytes:       v.Budget.Catalog.LimitBytes(),
		GroupStateBytes:  used - v.memory.total(),
		SubscribersBytes: v.memory.subscribersBytes.Load(),
		Share:            v.Budget.Catalog,
	}
}
