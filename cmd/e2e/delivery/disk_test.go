//go:build delivery

package delivery

import (
	"crypto/rand"
	"encoding/base64"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

const (
	volumeBytes = 64 << 20
	// retentionRound is the longest that a broker goes without looking at its disk, by default.
	retentionRound = 10 * time.Second
)

// takeSpace is another program, whose file fills a volume to a percentage.
func (s *scenario) takeSpace(volume string, percent int) {
	s.Helper()
	var space syscall.Statfs_t
	s.ok(syscall.Statfs(volume, &space))
	size := int(space.Bavail)*int(space.Bsize) - volumeBytes/100*(100-percent)
	s.ok(os.WriteFile(filepath.Join(volume, "other"), make([]byte, size), 0o600))
}

func TestACrampedDiskCostsNoUnreadMessage(t *testing.T) {
	s := newScenario(t)
	broker := s.newBroker("mappedFileSizeCommitLog=4194304")
	// The volume is mounted in a namespace of the broker's own, and so goes away with it.
	broker.Under("unshare", "--user", "--map-root-user", "--mount", "sh", "-ec",
		`mount -t tmpfs -o size="$1" tmpfs "$2"; shift 2; exec "$@"`, "sh", strconv.Itoa(volumeBytes), broker.Dir)
	s.open(broker)
	s.startService("running", orders)
	stopped := s.startService("stopped", orders)
	s.send(round, message{})
	stopped.awaitCommits()
	stopped.stop()

	// The clients compress large bodies, which leaves these 64 KiB.
	noise := make([]byte, 64<<10)
	rand.Read(noise)
	large := message{padding: base64.StdEncoding.EncodeToString(noise)}
	s.send(20*round, large)
	s.takeSpace(broker.PathInside(broker.Dir), 91)
	time.Sleep(retentionRound + 2*time.Second) // nothing must happen, so there is nothing to wait for

	// All that is stored is unread, so no room can be made, and sends must be refused.
	refused := false
	for i := 0; !refused && i < volumeBytes/len(noise)/4; i++ {
		_, err := s.try(s.producers[i%len(s.producers)], large)
		refused = err != nil && strings.Contains(err.Error(), "is full")
	}
	assert.True(s, refused, "no send was refused for want of space")

	// Commits go on, and the space of what every group has read is free for new messages.
	stopped.start()
	stopped.awaitCommits()
	s.send(5*round, large)
	s.finish()
}
