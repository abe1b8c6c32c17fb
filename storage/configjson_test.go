package storage

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/configjson"
)

var seedFiles = map[string]string{
	"topics.json": `{"dataVersion":{"counter":9,"timestamp":5},
		"topicConfigTable":{"orders":{"order":true,"perm":4,"readQueueNums":2,"writeQueueNums":3}}}`,
	"subscriptionGroup.json": `{"subscriptionGroupTable":{
		"billing":{"retryMaxTimes":3}}}`,
	"consumerOffset.json": `{"offsetTable":{"orders@billing":{0:7,1:12,9:1
		},"orders@audit":{1:30},"gone@billing":{0:4}}}`,
}

func seedOf(t *testing.T, files map[string]string, save func(string) string) (*rig, *messages.Change, error) {
	r := newRig(t)
	for name, text := range files {
		r.put(testDir+"/config/"+name, []byte(save(text)))
	}
	seed, err := configjson.Seed(r.folder)
	return r, seed, err
}

func TestSeedsReadTheSameHoweverTheyAreSaved(t *testing.T) {
	billing := messages.DefaultGroup("billing")
	billing.MaxRetries = 3
	second := messages.QueueID{Generation: 1, Queue: 1}
	want := &messages.Change{
		TopicsVersion: &messages.DataVersion{Counter: 9, TimestampMs: 5}, GroupsVersion: &messages.DataVersion{},
		Topics: []*messages.Topic{{Name: "orders", Generation: 1, Ordered: true, Perm: 4, ReadQueues: 2, WriteQueues: 3, StoredQueues: 3}},
		Groups: []*messages.Group{billing},
		Offsets: []*messages.GroupOffsets{{Group: "audit", Offsets: []*messages.QueueOffset{second.At(30)}},
			{Group: "billing", Offsets: []*messages.QueueOffset{orders.At(7), second.At(12)}}},
		QueueEnds: []*messages.QueueOffset{second.At(30), orders.At(7), second.At(12)},
	}
	for name, save := range map[string]func(string) string{
		"plain":        strings.Clone,
		"BOM and CRLF": func(s string) string { return "\uFEFF" + strings.ReplaceAll(s, "\n", "\r\n") + "\r\n" },
		"UTF-16": func(s string) string {
			s, _ = unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(s)
			return s
		},
	} {
		r, seed, err := seedOf(t, seedFiles, save)
		require.NoError(t, err, name)
		require.True(t, proto.Equal(want, seed), "%s: %v", name, seed)

		r.ok(r.change(seed))
		require.EqualValues(t, 30, r.ledger.Topic("orders").End(1))
		r.ok(r.checkpoint())
		require.Contains(t, string(r.get(testDir+"/config/consumerOffset.json")), `"0": 7`)
		exported, err := configjson.Seed(r.folder)
		r.ok(err)
		require.True(t, proto.Equal(want, exported), "exported: %v", exported)
	}
}

func TestEmptySeedsHoldNothing(t *testing.T) {
	for _, text := range []string{"", "\uFEFF \r\n", "{}"} {
		_, seed, err := seedOf(t, seedFiles, func(string) string { return text })
		require.NoError(t, err)
		require.Zero(t, len(seed.Topics)+len(seed.Groups)+len(seed.Offsets))
	}
}

func TestABadSeedNamesItsFileAndTheCause(t *testing.T) {
	for _, c := range []struct{ file, text, cause string }{
		{"topics.json", "{\n\n\"topicConfigTable\":{,}}", "line 3"},
		{"topics.json", `{"topicConfigTable":{"../x":{}}}`, "../x"},
		{"topics.json", `[{"topicConfigTable":{}}]`, "array"},
		{"subscriptionGroup.json", `{"subscriptionGroupTable":{"a b":{}}}`, "a b"},
		{"consumerOffset.json", `{"offsetTable":{"orders":{0:1}}}`, "topic@group"},
		{"consumerOffset.json", `{"offsetTable":{"a@b":{0:9223372036854775807}}}`, "over the limit"},
	} {
		_, _, err := seedOf(t, map[string]string{c.file: c.text}, strings.Clone)
		require.ErrorContains(t, err, c.file)
		require.ErrorContains(t, err, c.cause)
	}
}
