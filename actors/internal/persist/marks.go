package persist

import (
	"bytes"

	"github.com/troupemq/troupe/actors/internal/view"
	"github.com/troupemq/troupe/messages"
)

// marks are the properties of a message that decide how it is stored.
type marks struct {
	uniqueID, transactional bool
	// The delay as a level, in seconds, in milliseconds and as a time. Each may be nil.
	level, seconds, millis, at []byte
}

func marksOf(record messages.Record) (m marks) {
	for name, value := range record.Properties().All() {
		switch string(name) {
		case messages.PropertyUniqueID:
			m.uniqueID = true
		case "TRAN_MSG":
			m.transactional = bytes.EqualFold(value, []byte("true"))
		case "DELAY":
			m.level = value
		case "TIMER_DELAY_SEC":
			m.seconds = value
		case "TIMER_DELAY_MS":
			m.millis = value
		case "TIMER_DELIVER_MS":
			m.at = value
		}
	}
	return m
}

func (m marks) delayed() bool {
	return m.level != nil && string(m.level) != "0" || m.seconds != nil || m.millis != nil || m.at != nil
}

// stamps makes what the broker adds to each message and each answer. The settings
// they come from cannot change while it runs.
type stamps struct {
	address string
	cluster messages.Properties
}

func (s *stamps) host(settings *view.Settings) string {
	if s.address == "" {
		s.address = settings.Host().String()
	}
	return s.address
}

func (s *stamps) properties(settings *view.Settings, withID bool) messages.Properties {
	if s.cluster == nil {
		s.cluster = s.cluster.Append(messages.PropertyCluster, settings.ClusterName)
	}
	if withID {
		return s.cluster[:len(s.cluster):len(s.cluster)].Append(messages.PropertyUniqueID, messages.NewUniqueID())
	}
	return s.cluster
}
