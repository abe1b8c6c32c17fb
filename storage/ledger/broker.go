package ledger

import (
	"cmp"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/frame"
)

// broker is the section for the single values that concern the whole broker.
type broker struct {
	membership   *messages.Membership
	liveSettings *messages.LiveSettings
	// format is the newest of which the log has a record. It is 0 while there is only the first.
	format uint32
}

func (b *broker) apply(change *messages.Change, _ *Ledger) {
	if change.Membership.GetVersion() > b.membership.GetVersion() {
		b.membership = change.Membership
	}
	b.liveSettings = cmp.Or(change.LiveSettings, b.liveSettings)
	b.format = max(b.format, change.Format)
}

func (b *broker) snapshot(s *snapshot) {
	s.head().Membership, s.head().Format = b.membership, b.format
	if len(b.liveSettings.GetValues()) > 0 {
		s.add(&messages.Change{LiveSettings: b.liveSettings})
	}
}

// Membership lists the members of a voting group. It is nil for a log that was never a voting group's.
func (l *Ledger) Membership() *messages.Membership { return l.broker.membership }

// MembershipIn is Membership for the ledger of a checkpoint, without the cost of restoring it.
func MembershipIn(checkpoint *messages.Checkpoint) *messages.Membership {
	var b broker
	for _, part := range checkpoint.State {
		b.apply(part, nil)
	}
	return b.membership
}

// LiveSettings gives, by key, the settings that were changed on a running broker. The map must not be changed.
func (l *Ledger) LiveSettings() map[string]string { return l.broker.liveSettings.GetValues() }

// HasFormat2 reports whether the log has a record of format 2, which no older replica can follow it past.
func (l *Ledger) HasFormat2() bool { return l.broker.format >= format2 }

func (b *broker) noteKind(kind frame.Kind) {
	if kind == frame.KindChange2 {
		b.format = max(b.format, format2)
	}
}

// Format 2 has the fields of Change from firstFormat2Field on, which format 1 does not.
const format2, firstFormat2Field = 2, 18

// NeedsFormat2 reports whether a change has anything that a reader of format 1 would pass over.
func NeedsFormat2(change *messages.Change) (needs bool) {
	change.ProtoReflect().Range(func(field protoreflect.FieldDescriptor, _ protoreflect.Value) bool {
		needs = field.Number() >= firstFormat2Field
		return !needs
	})
	return needs
}
