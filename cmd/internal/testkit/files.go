package testkit

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/process"
	"github.com/troupemq/troupe/cmd/internal/rmqclient"
)

func WriteText(t *testing.T, file, text string) {
	require.NoError(t, os.WriteFile(file, []byte(text), 0o600))
}

// StartWithDamage returns a server whose queue held "before", a message in which a byte of
// the given text was flipped on disk, and "after". The text is "damaged-body" or "damaged-tag".
func StartWithDamage(t *testing.T, text string, whileStopped ...func(*testing.T, *process.Server)) (*process.Server, rmqclient.Queue) {
	t.Helper()
	server := StartTroupe(t, SmallSegments)
	queue, broker := NewQueue(t, server), Dial(t, server.Broker)
	Put(t, broker, queue, "before")
	Must(broker.Send(queue, rmqclient.Message{Tag: "damaged-tag", Body: []byte("damaged-body")}))(t)
	Put(t, broker, queue, "after")
	require.NoError(t, server.Stop())

	segment := Segments(t, server)[0]
	log := Must(os.ReadFile(segment))(t)
	require.Equal(t, 1, bytes.Count(log, []byte(text)))
	log[bytes.Index(log, []byte(text))+3] ^= 0x10
	require.NoError(t, os.WriteFile(segment, log, 0o644))
	for _, change := range whileStopped {
		change(t, server)
	}
	require.NoError(t, server.Start())
	return server, queue
}

// Segments lists a server's log files, oldest first.
func Segments(t require.TestingT, server *process.Server) []string {
	return Must(filepath.Glob(filepath.Join(server.Dir, "commitlog", "????????????????????")))(t)
}

func DeleteQueuesAndCheckpoint(t *testing.T, server *process.Server) {
	t.Helper()
	require.DirExists(t, filepath.Join(server.Dir, "consumequeue"))
	require.NoError(t, os.RemoveAll(filepath.Join(server.Dir, "consumequeue")))
	require.NoError(t, os.Remove(filepath.Join(server.Dir, "checkpoint")))
}
