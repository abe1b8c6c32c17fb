package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/lean"
)

// store prepares a `troupe store` command, which has no name server.
func store(t *testing.T, args ...string) *command {
	t.Helper()
	c := newCommand(t, "", "store")
	c.Args = append(c.Args[:2], args...)
	return c
}

func TestStoreVerifySaysWhatAFlippedByteHasCost(t *testing.T) {
	parallel(t)
	server, queue := startWithDamage(t, "damaged-body")
	assert.Contains(t, store(t, "verify", server.Dir).fails(t), "is in use")
	require.NoError(t, server.Stop())

	verify := store(t, "verify", server.Dir)
	assert.Contains(t, verify.fails(t), "the commit log is damaged")
	lines := verify.lines(t)
	require.Len(t, lines, 3)
	assert.Contains(t, lines[0], "damage: segment "+segments(t, server)[0]+", byte ")
	assert.Equal(t, fmt.Sprintf("lost: topic %s, queue 0: offset 1", queue.Topic), lines[1])
	assert.Contains(t, lines[2], "intact messages: 2; damaged places: 1")

	missing := server.Dir + "/nowhere"
	assert.Contains(t, store(t, "verify", missing).fails(t), missing)
	assert.NoDirExists(t, missing)
}

func TestStoreDumpPrintsRecordsAsTextOrJSON(t *testing.T) {
	parallel(t)
	server := startTroupe(t)
	queue, other, broker := newQueue(t, server), newQueue(t, server), dial(t, server.Broker)
	must(broker.Send(queue, lean.Message{Tag: "\x1b[31m", Body: []byte("two\nlines\x1b[2J\u202e")}))(t)
	put(t, broker, queue, "\xff\x00")
	put(t, broker, other, "elsewhere")
	require.NoError(t, server.Stop())
	require.NoError(t, os.RemoveAll(server.Dir+"/consumequeue"))
	assert.Contains(t, store(t, "verify", server.Dir).succeeds(t)[0], "will be rebuilt")

	text := strings.Join(store(t, "dump", server.Dir, "--topic", queue.Topic).succeeds(t), "\n")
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
	for _, line := range store(t, "dump", "--json", segments(t, server)[0]).succeeds(t) {
		assert.NotContains(t, line, "\u202e")
		found = append(found, item{})
		require.NoError(t, json.Unmarshal([]byte(line), &found[len(found)-1]))
	}
	found = slices.DeleteFunc(found, func(i item) bool { return i.Kind != "message" })
	require.Len(t, found, 3)
	assert.Equal(t, "two\nlines\x1b[2J\u202e", found[0].Body)
	assert.Equal(t, item{LogOffset: found[1].LogOffset, Offset: 1, Kind: "message", BodyBase64: []byte("\xff\x00")}, found[1])

	last := store(t, "dump", server.Dir, "--from", fmt.Sprint(found[2].LogOffset), "--to", fmt.Sprint(found[2].LogOffset+1)).succeeds(t)
	require.Len(t, last, 1)
	assert.Contains(t, last[0], `body="elsewhere"`)
	assert.Contains(t, store(t, "dump", server.Dir, "--from", "9", "--to", "1").fails(t), "--to")
}
