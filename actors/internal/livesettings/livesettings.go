// Package livesettings works out which changes to a running broker's settings are in force.
//
// A change is kept in the group's log, and beats every member's configuration. When a member
// starts with a key configured otherwise than at its last start, the new value replaces the
// change for the whole group. Merely dropping the change would send the members whose files
// are still to be edited back to their old values, and a short retention would delete messages.
//
// brokerPermission and namesrvAddr belong to one node, and are kept in that node's data folder.
package livesettings

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/brokerconfig"
	"github.com/troupemq/troupe/messages"
)

// The keys that have rules of their own.
const (
	PermissionKey  = "brokerPermission"
	NameServersKey = "namesrvAddr"
	RetentionKey   = "fileReservedTime"
)

// ownValues gives the place in node of each key that belongs to one node.
func ownValues(node *messages.NodeSettings) map[string]*string {
	return map[string]*string{PermissionKey: &node.Permission, NameServersKey: &node.NameServers}
}

// IsOwn reports whether a key belongs to one node, and so never goes in the log.
func IsOwn(key string) bool { return ownValues(new(messages.NodeSettings))[key] != nil }

// WithOwn returns a copy of node with those of the values that belong to one node. An empty value clears its key.
func WithOwn(node *messages.NodeSettings, values map[string]string) *messages.NodeSettings {
	next := proto.CloneOf(node)
	for key, field := range ownValues(next) {
		if value, given := values[key]; given {
			*field = value
		}
	}
	return next
}

// Apply returns the values with the changes made.
func Apply(values map[string]string, changes []*messages.SettingChange) map[string]string {
	next := map[string]string{}
	maps.Copy(next, values)
	for _, change := range changes {
		_, live := next[change.Key]
		switch {
		case change.Value == "":
			delete(next, change.Key)
		case live || !change.FromConfiguration:
			next[change.Key] = change.Value
		}
	}
	return next
}

// Start returns what a node keeps from this start on. last is nil at its first, which overrides nothing.
func Start(last *messages.NodeSettings, keys brokerconfig.LiveKeys) *messages.NodeSettings {
	node := &messages.NodeSettings{Configured: keys.Configured, Permission: last.GetPermission(), NameServers: last.GetNameServers(), Pending: last.GetPending()}
	if last == nil {
		return node
	}
	for _, key := range slices.Sorted(maps.Keys(keys.Defaults)) {
		// Both sides take today's default, so a default that a release has changed is no edit.
		before := cmp.Or(last.Configured[key], keys.Defaults[key])
		now := cmp.Or(keys.Configured[key], keys.Defaults[key])
		switch {
		case before == now:
		case IsOwn(key):
			node = WithOwn(node, map[string]string{key: ""})
		default:
			node = WithPending(node, Edit(keys, key))
		}
	}
	return node
}

// Edit is the change that puts a key's configured value in place of its live one.
func Edit(keys brokerconfig.LiveKeys, key string) *messages.SettingChange {
	return &messages.SettingChange{Key: key, Value: keys.Configured[key], FromConfiguration: true}
}

// WithPending returns a copy of node in which the changes wait for the log.
func WithPending(node *messages.NodeSettings, changes ...*messages.SettingChange) *messages.NodeSettings {
	next := WithoutPending(node, changes...)
	next.Pending = append(next.Pending, changes...)
	return next
}

// WithoutPending returns a copy of node in which nothing waits for the keys of the changes.
func WithoutPending(node *messages.NodeSettings, changes ...*messages.SettingChange) *messages.NodeSettings {
	next := proto.CloneOf(node)
	for _, change := range changes {
		next.Pending = slices.DeleteFunc(next.Pending, func(pending *messages.SettingChange) bool { return pending.Key == change.Key })
	}
	return next
}

// InForce gives the values that beat a node's configuration, given those in its log.
func InForce(logged map[string]string, node *messages.NodeSettings) map[string]string {
	values := Apply(logged, node.Pending)
	for key, value := range ownValues(node) {
		if *value != "" {
			values[key] = *value
		}
	}
	return values
}

// Properties writes values as sorted key=value lines.
func Properties(values map[string]string) string {
	var lines []string
	for _, key := range slices.Sorted(maps.Keys(values)) {
		lines = append(lines, key+"="+values[key])
	}
	return strings.Join(lines, "\n")
}
