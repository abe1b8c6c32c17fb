package cluster

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/process"
	"github.com/troupemq/troupe/cmd/internal/rmqclient"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

func TestASyncMasterConfirmsOnlyASettingThatItsSlaveHas(t *testing.T) {
	ParallelCluster(t)
	b, master, slave := newPair(t)
	master.Set("brokerRole=SYNC_MASTER")
	b.Start(master, slave)
	b.AwaitStable(master, slave)
	changeSetting(t, master, "fileReservedTime=100")

	slave.Kill()
	for range 2 { // the second finds nothing to write, and is no safer for that
		reply := Must(Dial(t, master.Broker).Call(updateBrokerConfig, nil, []byte("fileReservedTime=720")))(t)
		require.NotEqual(t, rmqclient.Success, reply.Code)
		assert.Contains(t, reply.Remark, "no slave has confirmed")
	}
	assert.Contains(t, settingsOf(t, master), "fileReservedTime=720")
	changeSetting(t, master, "brokerPermission=4") // no slave needs it

	b.Start(slave)
	b.AwaitStable(master, slave)
	changeSetting(t, master, "fileReservedTime=1000")
	master.Kill()
	b.Command("promote", "--yes").Succeeds(t)
	assert.Equal(t, slave, b.AwaitStable(slave))
	assert.Contains(t, settingsOf(t, slave), "fileReservedTime=1000")
}

func TestLiveSettingsLastInAVotingGroup(t *testing.T) {
	ParallelCluster(t)
	b, leader := startVotingGroup(t)
	drained, other := b.Except(leader)[0], b.Except(leader)[1]
	changeSetting(t, drained, "fileReservedTime=720\nbrokerPermission=4")
	assert.Subset(t, settingsOf(t, drained), []string{"fileReservedTime=720", "brokerPermission=4"})
	awaitSetting(t, "fileReservedTime=720", b.All...)
	assert.Contains(t, settingsOf(t, leader), "brokerPermission=6")

	// The leader comes back on an empty disk, as a new member with a setting of its own.
	leader.Kill()
	require.NoError(t, os.RemoveAll(leader.Dir))
	leader.Set("fileReservedTime=1")
	b.Start(leader)
	b.AwaitStable(b.All...)
	// It votes once it has stored the log, and applies that a moment later.
	awaitSetting(t, "fileReservedTime=720", b.All...)

	// One member's edit reaches those that still have the old files.
	drained.Kill()
	drained.Set("fileReservedTime=1000")
	b.Start(drained)
	assert.Subset(t, settingsOf(t, drained), []string{"fileReservedTime=1000", "brokerPermission=4"})
	awaitSetting(t, "fileReservedTime=1000", b.All...)

	b.AwaitStable(b.All...)
	changeSetting(t, other, "fileReservedTime=clear")
	awaitSetting(t, "fileReservedTime=72", other)
	awaitSetting(t, "fileReservedTime=1", leader)
}

func TestLiveSettingsLastThroughARestartAndAPromotion(t *testing.T) {
	ParallelCluster(t)
	b, master, slave := newPair(t, "fileReservedTime=48")
	b.Start(master, slave)
	b.AwaitStable(master, slave)
	changeSetting(t, slave, "fileReservedTime=720")
	changeSetting(t, master, "brokerPermission=4")

	master.Kill()
	b.Start(master)
	assert.Contains(t, master.Stdout(), "fileReservedTime=720 (configured: 48)")
	assert.Contains(t, master.Stdout(), "brokerPermission=4 (configured: 6)")
	b.AwaitStable(master, slave)

	master.Kill()
	b.Command("promote", "--yes").Succeeds(t)
	assert.Equal(t, slave, b.AwaitStable(slave))
	assert.Subset(t, settingsOf(t, slave), []string{"fileReservedTime=720", "brokerPermission=6"})
}

const updateBrokerConfig = 25

// changeSetting is mqadmin's updateBrokerConfig.
func changeSetting(t *testing.T, server *process.Server, setting string) {
	t.Helper()
	reply := Must(Dial(t, server.Broker).Call(updateBrokerConfig, nil, []byte(setting)))(t)
	require.Equal(t, rmqclient.Success, reply.Code, reply.Remark)
}

// settingsOf is mqadmin's getBrokerConfig.
func settingsOf(t require.TestingT, server *process.Server) []string {
	const getBrokerConfig = 26
	conn := Must(rmqclient.Dial(server.Broker))(t)
	defer conn.Close()
	return strings.Split(string(Must(conn.Call(getBrokerConfig, nil, nil))(t).Body), "\n")
}

func awaitSetting(t *testing.T, setting string, servers ...*process.Server) {
	t.Helper()
	for _, server := range servers {
		EventuallyInCluster(t, func(t *assert.CollectT) { assert.Contains(t, settingsOf(t, server), setting) })
	}
}
