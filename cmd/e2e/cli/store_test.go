package cli

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/rmqclient"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

func TestStoreVerifySaysWhatAFlippedByteHasCost(t *testing.T) {
	Parallel(t)
	server, queue := StartWithDamage(t, "damaged-body")
	assert.Contains(t, OfflineCommand(t, "store", "verify", server.Dir).Fails(t), "is in use")
	require.NoError(t, server.Stop())

	verify := OfflineCommand(t, "store", "verify", server.Dir)
	assert.Contains(t, verify.Fails(t), "the commit log is damaged")
	lines := verify.Lines(t)
	require.Len(t, lines, 3)
	assert.Contains(t, lines[0], "damage: segment "+Segments(t, server)[0]+", byte ")
	assert.Equal(t, fmt.Sprintf("lost: topic %s, queue 0: offset 1", queue.Topic), lines[1])
	assert.Contains(t, lines[2], "intact messages: 2; damaged places: 1")

	missing := server.Dir + "/nowhere"
	assert.Contains(t, OfflineCommand(t, "store", "verify", missing).Fails(t), missing)
	assert.NoDirExists(t, missing)
}

func TestStoreDumpPrintsRecordsAsTextOrJSON(t *testing.T) {
	Parallel(t)
	server := StartTroupe(t)
	queue, other, broker := NewQueue(t, server), NewQueue(t, server), Dial(t, server.Broker)
	Must(broker.Send(queue, rmqclient.Message{Tag: "\x1b[31m", Body: []byte("two\nlines\x1b[2J\u202e")}))(t)
	Put(t, broker, queue, "\xff\x00")
	Put(t, broker, other, "elsewhere")
	require.NoError(t, server.Stop())
	require.NoError(t, os.RemoveAll(server.Dir+"/consumequeue"))
	assert.Contains(t, OfflineCommand(t, "store", "verify", server.Dir).Succeeds(t)[0], "will be rebuilt")

	text := strings.Join(OfflineCommand(t, "store", "dump", server.Dir, "--topic", queue.Topic).Succeeds(t), "\n")
	for _, want := range []string{`change {"topics":[{"name":"` + queue.Topic, `"TAGS"="\x1b[31m"`, `body="two\nlines\x1b[2J\u202e"`, `body="\xff\x00"`} {
		assert.Contains(t, text, want)
	}
	assert.NotContains(t, text, "elsewhere")

	type item struct {
		LogOffset, Offset int64
		Kind, Body        string
		BodyBase64        []byte
	}
	var found []item
	for _, line := range OfflineCommand(t, "store", "dump", "--json", Segments(t, server)[0]).Succeeds(t) {
		assert.NotContains(t, line, "\u202e")
		found = append(found, item{})
		require.NoError(t, json.Unmarshal([]byte(line), &found[len(found)-1]))
	}
	found = slices.DeleteFunc(found, func(i item) bool { return i.Kind != "message" })
	require.Len(t, found, 3)
	assert.Equal(t, "two\nlines\x1b[2J\u202e", found[0].Body)
	assert.Equal(t, item{LogOffset: found[1].LogOffset, Offset: 1, Kind: "message", BodyBase64: []byte("\xff\x00")}, found[1])

	last := OfflineCommand(t, "store", "dump", server.Dir, "--from", fmt.Sprint(found[2].LogOffset), "--to", fmt.Sprint(found[2].LogOffset+1)).Succeeds(t)
	require.Len(t, last, 1)
	assert.Contains(t, last[0], `body="elsewhere"`)
	assert.Contains(t, OfflineCommand(t, "store", "dump", server.Dir, "--from", "9", "--to", "1").Fails(t), "--to")
}
