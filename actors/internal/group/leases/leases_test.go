package leases

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
)

func TestALeaseKeepsOthersOutUntilItEnds(t *testing.T) {
	id, start := Key{QueueID: messages.QueueID{Generation: 1}}, time.Unix(1000, 0)
	for name, c := range map[string]struct {
		handover bool
		then     func(*Table)
		asker    string
		after    time.Duration
		granted  bool
	}{
		"held":                     {asker: "b", after: 59 * time.Second},
		"renewed":                  {asker: "a", granted: true},
		"lapsed":                   {asker: "b", after: time.Minute, granted: true},
		"released":                 {asker: "b", then: func(ls *Table) { ls.Release(id, "a") }, granted: true},
		"released by another":      {asker: "b", then: func(ls *Table) { ls.Release(id, "b") }},
		"ordered, holder has left": {asker: "b", then: func(ls *Table) { ls.Abandon("a") }},
		"handover, holder left":    {asker: "b", handover: true, then: func(ls *Table) { ls.Abandon("a") }, granted: true},
		"swept while held":         {asker: "b", then: func(ls *Table) { ls.Expire(start) }},
		"swept once lapsed":        {asker: "b", then: func(ls *Table) { ls.Expire(start.Add(time.Minute)) }, granted: true},
	} {
		ls := New()
		require.True(t, ls.Acquire(id, Lease{Client: "a", Length: time.Minute, Handover: c.handover}, start))
		if c.then != nil {
			c.then(ls)
		}
		require.Equal(t, c.granted, ls.Acquire(id, Lease{Client: c.asker}, start.Add(c.after)), name)
	}
}

func TestOnlyChangesOfAnOrderedOwnerAreSaved(t *testing.T) {
	id, now := Key{QueueID: messages.QueueID{Generation: 1}}, time.Unix(1000, 0)
	ls := New()
	save := func() (owners []string) {
		list := ls.ToSave()
		ls.Saved(list)
		for _, l := range list {
			owners = append(owners, l.ClientId)
		}
		return owners
	}
	ls.Acquire(id, Lease{Client: "a", Length: time.Minute, Handover: true}, now)
	require.Empty(t, save())
	ls.Acquire(id, Lease{Client: "a", Length: time.Minute}, now)
	require.Equal(t, []string{"a"}, save())
	ls.Acquire(id, Lease{Client: "a", Length: time.Minute}, now.Add(time.Second))
	require.Empty(t, save())
	ls.Release(id, "a")
	underWay := ls.ToSave()
	ls.Acquire(id, Lease{Client: "b", Length: time.Minute}, now)
	ls.Saved(underWay)
	require.Equal(t, []string{"b"}, save())
	ls.Expire(now.Add(time.Minute))
	require.Equal(t, []string{""}, save())
}
