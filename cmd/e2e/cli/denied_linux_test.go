package cli

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

// otherUser is the uid and gid of a user that owns nothing.
const otherUser = 10001

// openFolder is one of root's that the other user may enter, with a copy of the binary, and a name that a shell would split.
func openFolder(t *testing.T) (dir, binary string) {
	if os.Geteuid() != 0 {
		t.Skip("only root can run a process as another user")
	}
	dir = Must(os.MkdirTemp("", "troupe's $data "))(t)
	t.Cleanup(func() { os.RemoveAll(dir) })
	binary = filepath.Join(dir, "troupe")
	require.NoError(t, os.Chmod(dir, 0o755))
	require.NoError(t, os.Link(Binary, binary))
	return dir, binary
}

// follow runs the command that a complaint gives, which must name the user.
func follow(t *testing.T, complaint, wantedCommand string) {
	t.Helper()
	require.Contains(t, complaint, "runs as uid "+strconv.Itoa(otherUser))
	advice := regexp.MustCompile("`(.*?)`").FindStringSubmatch(complaint)
	require.NotNil(t, advice, complaint)
	require.Contains(t, advice[1], wantedCommand)
	output, err := exec.Command("sh", "-ec", advice[1]).CombinedOutput()
	require.NoError(t, err, "%s", output)
}

func TestTheCommandInARefusalOfTheDataFolderMendsIt(t *testing.T) {
	Parallel(t)
	dir, binary := openFolder(t)
	data := filepath.Join(dir, "data")
	server := NewTroupe(t, data)
	// The user may not enter the folder of the test's binary, so the copy takes that one's place.
	server.Under("sh", "-c", `shift; exec setpriv --reuid=10001 --regid=10001 --clear-groups "$0" "$@"`, binary)
	refusedUntil := func(command string) {
		t.Helper()
		err := server.Start()
		require.Error(t, err)
		follow(t, err.Error(), command)
	}
	refusedUntil("mkdir -p")
	require.NoError(t, server.Start())
	Put(t, Dial(t, server.Broker), NewQueue(t, server), "order")
	require.NoError(t, server.Stop())

	segment := Must(filepath.Rel(data, Segments(t, server)[0]))(t)
	for _, name := range []string{".", "lock", "state", "commitlog", "consumequeue", segment} {
		require.NoError(t, os.Chown(filepath.Join(data, name), 0, 0))
		refusedUntil("chown -R 10001:10001 ")
	}
	require.NoError(t, os.Chmod(filepath.Join(data, "consumequeue"), 0o500))
	refusedUntil("chmod -R u+rwX ")

	// A log on another volume.
	log, elsewhere := filepath.Join(data, "commitlog"), filepath.Join(dir, "volume")
	require.NoError(t, os.Rename(log, elsewhere))
	require.NoError(t, os.Symlink(elsewhere, log))
	require.NoError(t, os.Chown(elsewhere, 0, 0))
	refusedUntil("volume")
	require.NoError(t, server.Start())
}

func TestTheCommandInARefusalOfABackupsFolderMendsIt(t *testing.T) {
	Parallel(t)
	dir, binary := openFolder(t)
	server := StartTroupe(t)
	asOther := func(c *Command) *Command {
		c.Path, c.SysProcAttr = binary, &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: otherUser, Gid: otherUser}}
		return c
	}
	closed := filepath.Join(dir, "closed")
	backups := filepath.Join(closed, "backups")
	backup := func() *Command {
		return asOther(NewCommand(t, server.NameServer, "backup", filepath.Join(backups, "today")))
	}
	require.NoError(t, os.MkdirAll(backups, 0o700))
	follow(t, backup().Fails(t), "chmod o+x ")
	follow(t, backup().Fails(t), "chown 10001:10001 ")
	backup().Succeeds(t)
	assert.Zero(t, Must(os.Stat(closed))(t).Sys().(*syscall.Stat_t).Uid, "nothing above the folder changes hands")

	require.NoError(t, os.Chown(filepath.Join(backups, "today", "state"), 0, 0))
	verify := func() *Command { return asOther(OfflineCommand(t, "store", "verify", filepath.Join(backups, "today"))) }
	follow(t, verify().Fails(t), "chown -R ")
	verify().Succeeds(t)
}
