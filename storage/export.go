package storage

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/vfs"
)

// The files in config/, in RocketMQ's spelling.
const (
	topicsFile  = "topics.json"
	groupsFile  = "subscriptionGroup.json"
	offsetsFile = "consumerOffset.json"
)

// maxSeedOffset leaves a queue room to grow.
const maxSeedOffset int64 = 1 << 60

type versionJSON struct {
	Counter   int64 `json:"counter"`
	Timestamp int64 `json:"timestamp"`
}

type topicsJSON struct {
	Version versionJSON          `json:"dataVersion"`
	Table   map[string]topicJSON `json:"topicConfigTable"`
}

type topicJSON struct {
	Attributes  map[string]string `json:"attributes,omitempty"`
	Order       bool              `json:"order"`
	Perm        int32             `json:"perm"`
	ReadQueues  int32             `json:"readQueueNums"`
	FilterType  string            `json:"topicFilterType"`
	Name        string            `json:"topicName"`
	SysFlag     int32             `json:"topicSysFlag"`
	WriteQueues int32             `json:"writeQueueNums"`
}

// UnmarshalJSON gives a field that is left out RocketMQ's default.
func (t *topicJSON) UnmarshalJSON(data []byte) error {
	type plain topicJSON
	*t = topicJSON{Perm: messages.PermRead | messages.PermWrite, ReadQueues: 16, WriteQueues: 16}
	return json.Unmarshal(data, (*plain)(t))
}

type groupsJSON struct {
	Version versionJSON          `json:"dataVersion"`
	Table   map[string]groupJSON `json:"subscriptionGroupTable"`
}

type groupJSON struct {
	BrokerID       int64  `json:"brokerId"`
	Broadcast      bool   `json:"consumeBroadcastEnable"`
	Consume        bool   `json:"consumeEnable"`
	ConsumeFromMin bool   `json:"consumeFromMinEnable"`
	Ordered        bool   `json:"consumeMessageOrderly"`
	Name           string `json:"groupName"`
	Notify         bool   `json:"notifyConsumerIdsChangedEnable"`
	MaxRetries     int32  `json:"retryMaxTimes"`
	RetryQueues    int32  `json:"retryQueueNums"`
	SlowBrokerID   int64  `json:"whichBrokerWhenConsumeSlowly"`
}

func groupToJSON(g *messages.Group) groupJSON {
	return groupJSON{g.BrokerId, g.BroadcastEnabled, g.ConsumeEnabled, g.ConsumeFromMinEnabled, g.Ordered,
		g.Name, g.NotifyMembers, g.MaxRetries, g.RetryQueues, g.SlowBrokerId}
}

// UnmarshalJSON gives a field that is left out RocketMQ's default.
func (g *groupJSON) UnmarshalJSON(data []byte) error {
	type plain groupJSON
	*g = groupToJSON(messages.DefaultGroup(""))
	return json.Unmarshal(data, (*plain)(g))
}

type offsetsJSON struct {
	// By "topic@group" and queue id.
	Table map[string]map[int32]int64 `json:"offsetTable"`
}

func (f *Folder) export(l *Ledger) error {
	topics := topicsJSON{versionJSON{l.topicsVersion.GetCounter(), l.topicsVersion.GetTimestampMs()}, map[string]topicJSON{}}
	for name, topic := range l.topics {
		t, filterType := topic.Config, "SINGLE_TAG"
		if t.MultiTag {
			filterType = "MULTI_TAG"
		}
		topics.Table[name] = topicJSON{t.Attributes, t.Ordered, t.Perm, t.ReadQueues, filterType, name, t.SysFlag, t.WriteQueues}
	}
	groups := groupsJSON{versionJSON{l.groupsVersion.GetCounter(), l.groupsVersion.GetTimestampMs()}, map[string]groupJSON{}}
	for name, group := range l.groups {
		groups.Table[name] = groupToJSON(group)
	}
	offsets := offsetsJSON{map[string]map[int32]int64{}}
	for group, committed := range l.offsets {
		for id, offset := range committed {
			key := l.generations[id.Generation].Config.Name + "@" + group
			if offsets.Table[key] == nil {
				offsets.Table[key] = map[int32]int64{}
			}
			offsets.Table[key][id.Queue] = offset
		}
	}
	return errors.Join(exportJSON(f, topicsFile, topics), exportJSON(f, groupsFile, groups), exportJSON(f, offsetsFile, offsets))
}

func exportJSON[T topicsJSON | groupsJSON | offsetsJSON](f *Folder, name string, value T) error {
	data, err := json.MarshalIndent(value, "", "\t")
	if err != nil {
		return err
	}
	data = append(data, '\n')
	if present, err := vfs.ReadFile(f.fsys, f.path(configDir, name)); err == nil && bytes.Equal(present, data) {
		return nil
	}
	return vfs.Replace(f.fsys, f.path(configDir, name), data)
}

// bareKey finds the unquoted integer keys that RocketMQ writes in consumerOffset.json.
var bareKey = regexp.MustCompile(`([{,]\s*)(\d+)(\s*:)`)

func importJSON[T topicsJSON | groupsJSON | offsetsJSON](f *Folder, name string, value *T) error {
	data, err := vfs.ReadFile(f.fsys, f.path(configDir, name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil {
		data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	}
	if name == offsetsFile {
		data = bareKey.ReplaceAll(data, []byte(`$1"$2"$3`))
	}
	if err == nil && len(bytes.TrimSpace(data)) > 0 {
		err = json.Unmarshal(data, value)
	}
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		err = fmt.Errorf("line %d: %w", 1+bytes.Count(data[:syntax.Offset], []byte("\n")), err)
	}
	return f.seedError(name, err)
}

func (f *Folder) seedError(name string, cause error) error {
	if cause == nil {
		return nil
	}
	return fmt.Errorf("%s: %w; correct the file or remove it", f.path(configDir, name), cause)
}

// Seed reads the files in config/ as the first change of an empty log.
//
// The messages that the offsets count are not in this log, so each queue starts at
// the highest offset that a group has on it. No group then skips a new message.
func (f *Folder) Seed() (*messages.Change, error) {
	var topics topicsJSON
	var groups groupsJSON
	var offsets offsetsJSON
	if err := errors.Join(importJSON(f, topicsFile, &topics), importJSON(f, groupsFile, &groups), importJSON(f, offsetsFile, &offsets)); err != nil {
		return nil, err
	}
	seed := &messages.Change{
		TopicsVersion: &messages.DataVersion{Counter: topics.Version.Counter, TimestampMs: topics.Version.Timestamp},
		GroupsVersion: &messages.DataVersion{Counter: groups.Version.Counter, TimestampMs: groups.Version.Timestamp},
	}
	byName := map[string]*messages.Topic{}
	for i, name := range slices.Sorted(maps.Keys(topics.Table)) {
		t := topics.Table[name]
		byName[name] = &messages.Topic{Name: name, ReadQueues: t.ReadQueues, WriteQueues: t.WriteQueues, Perm: t.Perm, SysFlag: t.SysFlag,
			Ordered: t.Order, MultiTag: strings.EqualFold(t.FilterType, "MULTI_TAG"), Attributes: t.Attributes,
			Generation: uint32(i + 1), StoredQueues: max(t.ReadQueues, t.WriteQueues)}
		if err := byName[name].Check(); err != nil {
			return nil, f.seedError(topicsFile, err)
		}
		seed.Topics = append(seed.Topics, byName[name])
	}
	for _, name := range slices.Sorted(maps.Keys(groups.Table)) {
		g := groups.Table[name]
		group := &messages.Group{Name: name, ConsumeEnabled: g.Consume, ConsumeFromMinEnabled: g.ConsumeFromMin, BroadcastEnabled: g.Broadcast,
			RetryQueues: g.RetryQueues, MaxRetries: g.MaxRetries, BrokerId: g.BrokerID, SlowBrokerId: g.SlowBrokerID, NotifyMembers: g.Notify, Ordered: g.Ordered}
		if err := group.Check(); err != nil {
			return nil, f.seedError(groupsFile, err)
		}
		seed.Groups = append(seed.Groups, group)
	}
	for _, key := range slices.Sorted(maps.Keys(offsets.Table)) {
		topic, group, _ := strings.Cut(key, "@")
		if err := messages.CheckGroupName(group); err != nil {
			return nil, f.seedError(offsetsFile, fmt.Errorf("%q is not topic@group: %w", key, err))
		}
		committed := &messages.GroupOffsets{Group: group}
		for _, queueID := range slices.Sorted(maps.Keys(offsets.Table[key])) {
			offset := offsets.Table[key][queueID]
			if offset > maxSeedOffset {
				return nil, f.seedError(offsetsFile, fmt.Errorf("%s: the offset %d is over the limit of %d", key, offset, maxSeedOffset))
			}
			// RocketMQ keeps the offsets of topics and queues that are gone.
			if t := byName[topic]; t != nil && queueID >= 0 && queueID < t.StoredQueues && offset >= 0 {
				committed.Offsets = append(committed.Offsets, QueueID{t.Generation, queueID}.At(offset))
			}
		}
		if len(committed.Offsets) > 0 {
			seed.Offsets, seed.QueueEnds = append(seed.Offsets, committed), append(seed.QueueEnds, committed.Offsets...)
		}
	}
	return seed, nil
}
