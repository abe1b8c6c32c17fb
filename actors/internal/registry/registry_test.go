package registry

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/internal/catalog"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/vfs"
	"github.com/troupemq/troupe/storage/vfs/memfs"
)

func registration(id int64, scope messages.Register_Scope, base, version int64, topics string) *messages.Register {
	msg := &messages.Register{Scope: scope, Base: &messages.DataVersion{Counter: base}, Version: &messages.DataVersion{Counter: version},
		Node: &messages.BrokerNode{Cluster: "c", Name: "b", Id: id, Address: []string{"master:1", "slave:1"}[id]}}
	for name := range strings.FieldsSeq(topics) {
		if removed, ok := strings.CutPrefix(name, "-"); ok {
			msg.RemovedTopics = append(msg.RemovedTopics, removed)
		} else {
			msg.Topics = append(msg.Topics, &messages.Topic{Name: name, Perm: catalog.ReadWrite})
		}
	}
	return msg
}

func TestRegistrationsFollowDataVersions(t *testing.T) {
	r := newRoutes()
	for _, step := range []struct {
		name      string
		msg       *messages.Register
		outOfDate bool
		topics    string
	}{
		{"a stranger renews", registration(0, messages.Register_RENEW, 0, 1, ""), true, ""},
		{"all topics", registration(0, messages.Register_ALL, 0, 1, "a b"), false, "a b"},
		{"a renewal", registration(0, messages.Register_RENEW, 0, 1, ""), false, "a b"},
		{"a renewal of another version", registration(0, messages.Register_RENEW, 0, 2, ""), true, "a b"},
		{"changes", registration(0, messages.Register_CHANGES, 1, 2, "-a c"), false, "b c"},
		{"changes after a gap", registration(0, messages.Register_CHANGES, 3, 4, "d"), true, "b c"},
		{"all topics again", registration(0, messages.Register_ALL, 0, 4, "d"), false, "d"},
		{"a merge of the same version", registration(0, messages.Register_MERGE, 0, 4, "e"), false, "d"},
		{"a merge of a new one", registration(0, messages.Register_MERGE, 0, 5, "e"), false, "d e"},
		{"a slave beside its master", registration(1, messages.Register_ALL, 0, 1, "f"), false, "d e"},
	} {
		require.Equal(t, step.outOfDate, r.register(step.msg, actorkit.Session{}, time.Time{}).OutOfDate, step.name)
		require.Equal(t, step.topics, strings.Join(r.topicNames(&messages.ListTopicNames{}).Names, " "), step.name)
	}
}

func TestARouteLastsUntilItsLastBrokerLeaves(t *testing.T) {
	r := newRoutes()
	for id := range int64(2) {
		r.register(registration(id, messages.Register_ALL, 0, 1, "a"), actorkit.Session{}, time.Time{})
	}
	r.setWritable(&messages.SetWritable{BrokerName: "b"})
	require.EqualValues(t, messages.PermRead, r.route("a").Queues[0].Perm)
	r.remove(time.Time{}, func(m *member) bool { return m.node.Id == 0 })
	require.Equal(t, map[int64]string{1: "slave:1"}, r.route("a").Brokers[0].Addresses)
	r.remove(time.Time{}, func(*member) bool { return true })
	require.Empty(t, r.byTopic)
	require.Empty(t, r.groups)
	require.Empty(t, r.byCluster)
}

const valuesPath = "/namesrv/kvConfig.json"

func TestValuesSurviveAPowerLossAndAFailedEditChangesNothing(t *testing.T) {
	disk := memfs.New()
	v, err := loadValues(disk, valuesPath)
	require.NoError(t, err)
	put := func(value string) error { return v.edit("ns", func(values map[string]string) { values["k"] = value }) }
	require.NoError(t, put("kept"))
	require.ErrorContains(t, put(strings.Repeat("x", maxValuesBytes)), "the limit is")
	disk.SetHook(func(memfs.Op, string) error { return syscall.EIO })
	require.ErrorIs(t, put("lost"), syscall.EIO)
	again, err := loadValues(disk.Crash(nil), valuesPath)
	require.NoError(t, err)
	for _, table := range []*values{v, again} {
		require.Equal(t, map[string]map[string]string{"ns": {"k": "kept"}}, table.Table)
	}
}

func TestValuesLoadAsUsersSaveThem(t *testing.T) {
	load := func(text string) (*values, error) {
		disk := memfs.New()
		require.NoError(t, disk.MkdirAll("/namesrv"))
		require.NoError(t, vfs.Replace(disk, valuesPath, []byte(text)))
		return loadValues(disk, valuesPath)
	}
	for text, want := range map[string]string{"\uFEFF{\"configTable\":\r\n{\"ns\":{\"k\":\"值\"}}}\r\n": "值", " \n": ""} {
		v, err := load(text)
		require.NoError(t, err)
		require.Equal(t, want, v.Table["ns"]["k"])
	}
	_, err := load(`{"configTable":`)
	require.ErrorContains(t, err, valuesPath)
}
