//go:build volume

package node

import (
	"flag"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/rmqclient"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
	"github.com/troupemq/troupe/storage/vfs"
)

const maxVolumeBytes = 128 << 20

var volume = flag.String("volume", "", "the root of an empty volume of 32 to 128 MiB, which the test fills; .ci/run mounts one")

// takeTheRest is another program, which writes until the volume has no block left.
func takeTheRest(t *testing.T) {
	t.Helper()
	file := Must(os.CreateTemp(*volume, "other"))(t)
	defer file.Close()
	var err error
	for block := make([]byte, 4096); err == nil; {
		_, err = file.Write(block)
	}
	require.ErrorIs(t, err, syscall.ENOSPC)
}

func TestARealVolumeFillsUpAndRetentionFreesIt(t *testing.T) {
	Parallel(t)
	require.LessOrEqual(t, Must(vfs.OS{}.Space(*volume))(t).TotalBytes, int64(maxVolumeBytes), "the volume is too large to fill")
	dir, settings := filepath.Join(*volume, "data"), []string{SmallSegments}
	server := NewTroupe(t, dir, settings...)
	require.NoError(t, server.Start())
	queue, spare, broker := NewQueue(t, server), NewQueue(t, server), Dial(t, server.Broker)
	group, message := NewGroup(t, broker), rmqclient.Message{Body: []byte(strings.Repeat("x", 256<<10))}

	var stored int64
	_, refusal := broker.Send(queue, message)
	for ; refusal == nil; stored++ {
		_, refusal = broker.Send(queue, message)
	}
	assert.Regexp(t, `the disk of .*commitlog is full: \d+ bytes are free`, refusal.Error())
	Eventually(t, func(t *assert.CollectT) { assert.Regexp(t, "heldBy=.*"+queue.Topic, server.Stderr()) })
	assert.Len(t, Must(broker.ReadAll(queue))(t), int(stored))

	takeTheRest(t)
	Eventually(t, func(t *assert.CollectT) { assert.Contains(t, server.Stderr(), "giving up space that was set aside") })
	require.NoError(t, broker.CommitOffset(group.Name, queue, 17))
	require.NoError(t, broker.DeleteTopic(spare.Topic))
	require.NoError(t, server.Stop())

	takeTheRest(t)
	server = NewTroupe(t, dir, append(settings, "fileReservedTime=0")...)
	require.NoError(t, server.Start())
	broker = Dial(t, server.Broker)
	assert.EqualValues(t, 17, Must(broker.GroupOffset(group.Name, queue))(t))
	var sent rmqclient.Sent
	Eventually(t, func(t *assert.CollectT) { sent = Must(broker.Send(queue, message))(t) })
	assert.Equal(t, stored, sent.Offset)
	require.NoError(t, server.Stop())
	OfflineCommand(t, "store", "verify", dir).Succeeds(t)
}
