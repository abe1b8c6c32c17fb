package node

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/rmqclient"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

func TestNoNameReachesTheFileSystem(t *testing.T) {
	Parallel(t)
	outside := t.TempDir()
	server := NewTroupe(t, filepath.Join(outside, "a", "b", "data"))
	require.NoError(t, server.Start())
	queue, broker := NewQueue(t, server), Dial(t, server.Broker)

	refused := func(err error, name string) {
		t.Helper()
		var refusal *rmqclient.Refusal
		assert.ErrorAs(t, err, &refusal, "%q", name)
	}
	for _, name := range []string{"", ".", "..", "../mark", "../../mark", `..\..\mark`, filepath.Join(outside, "mark"), "%RETRY%../../mark",
		"C:mark", "mark\x00", "mark.", "mark ", "mar\u212a", strings.Repeat("m", 256)} {
		refused(broker.CreateTopic(name, 1), name)
		refused(broker.PutGroup(rmqclient.Group{Name: name, ConsumeEnable: true}), name)
		refused(broker.CommitOffset(name, queue, 0), name)
		_, err := broker.Send(rmqclient.Queue{Topic: name}, rmqclient.Message{Body: []byte("a")})
		refused(err, name)
	}

	// Some systems take these for one file, for a device or for no file name at all.
	names := []string{"mark", "Mark", "MARK", "NUL", "con", "mark|1", "mark%2F", strings.Repeat("mark", 31) + "127"}
	Put(t, broker, queue, names...)
	for i, name := range names {
		require.NoError(t, broker.CreateTopic(name, 1))
		Put(t, broker, rmqclient.Queue{Topic: name}, name)
		require.NoError(t, broker.CommitOffset(name, queue, int64(i)))
	}
	require.NoError(t, broker.DeleteTopic("mARK"))
	require.NoError(t, server.Stop())
	require.NoError(t, server.Start())
	broker = Dial(t, server.Broker)
	for i, name := range names {
		AwaitBodies(t, broker, rmqclient.Queue{Topic: name}, name)
		assert.EqualValues(t, i, Must(broker.GroupOffset(name, queue))(t))
	}
	require.NoError(t, server.Stop())

	folded := map[string]bool{}
	require.NoError(t, fs.WalkDir(os.DirFS(outside), ".", func(path string, _ fs.DirEntry, err error) error {
		assert.Regexp(t, `^(\.|a|a/b|a/b/data(/[\w./-]+)?)$`, path)
		assert.NotRegexp(t, `(?i)mark|/(nul|con)\b`, path)
		assert.False(t, folded[strings.ToLower(path)], path)
		folded[strings.ToLower(path)] = true
		return err
	}))
	require.Greater(t, len(folded), 2*len(names), "each topic has a folder and a file")
}
