package ledger

import (
	"fmt"
	"reflect"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
)

func parseChange(t *testing.T, text string) *messages.Change {
	change := new(messages.Change)
	require.NoError(t, prototext.Unmarshal([]byte(text), change))
	return change
}

func TestEverySectionIsListed(t *testing.T) {
	l := New()
	for field := range reflect.TypeFor[Ledger]().Fields() {
		if pointer := reflect.PointerTo(field.Type); pointer.Implements(reflect.TypeFor[section]()) {
			require.True(t, slices.ContainsFunc(l.sections, func(s section) bool { return reflect.TypeOf(s) == pointer }), field.Name)
		}
	}
}

func TestEachKindOfStateIsRestoredAndEndsWithItsOwner(t *testing.T) {
	const (
		topic        = `topics {name: "orders" generation: 1 stored_queues: 1} `
		offsets      = `offsets {group: "g" offsets {generation: 1 offset: 2}} `
		leases       = `leases {group: "g" leases {generation: 1 client_id: "c"}} `
		filters      = `filters {group: "g" topics {generation: 1 filters {}}} `
		filterLeases = `filters {group: "g" leases {generation: 1 client_id: "c"}} `
		group        = `groups {name: "g"} `
		transactions = `transactions {handle: 7 topic: "orders"} `
		others       = `last_generation: 1 pending_timers: 1 timer_marks {due_ms: 5} membership {version: 1} log_start: 9 format: 2
			live_settings {values {key: "k" value: "v"}} subscribers {put {group: "g" topic: "orders"}} `
		all = topic + group + offsets + leases + filters + filterLeases + transactions + others
	)
	for change, want := range map[string]string{
		``:                     all,
		`deleted_topics: 1`:    group + others,
		`deleted_groups: "g"`:  topic + offsets + filters + transactions + others,
		`cleared_offsets: "g"`: topic + group + leases + filterLeases + transactions + others,
	} {
		l := New()
		l.ApplyChange(parseChange(t, all))
		l.ApplyChange(parseChange(t, change))
		require.Same(t, l.Membership(), MembershipIn(l.Checkpoint()))
		have := new(messages.Change)
		for _, part := range Restore(l.Checkpoint()).Snapshot() {
			proto.Merge(have, part)
		}
		require.True(t, proto.Equal(parseChange(t, want), have), "after %q the ledger has %v", change, have)
	}
}

func TestPastTooManyDeletedTopicsEveryNewOneStartsAfterThemAll(t *testing.T) {
	l := New()
	l.usedOffsets.rememberEnd("orders", 6)
	for i := range maxDeletedTopics {
		l.usedOffsets.rememberEnd(fmt.Sprint(i), 1)
	}
	require.Len(t, l.usedOffsets.ends, 1)
	require.EqualValues(t, 6, l.FirstOffset("orders"))
}
