package cluster

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/process"
	"github.com/troupemq/troupe/cmd/internal/rmqclient"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
	"github.com/troupemq/troupe/messages"
)

func TestClusterTakesANewMemberAfterRetention(t *testing.T) {
	ParallelCluster(t)
	hours := make([]string, 24)
	for hour := range hours {
		hours[hour] = strconv.Itoa(hour)
	}
	settings := []string{"mappedFileSizeCommitLog=65536", "cleanResourceInterval=100", "deleteWhen=" + strings.Join(hours, ";")}
	b, leader := startVotingGroup(t, settings...)
	keepFor := func(hours string) {
		const updateSettings = 25
		for _, member := range b.All {
			require.Equal(t, rmqclient.Success, Must(Dial(t, member.Broker).Call(updateSettings, nil, []byte("fileReservedTime="+hours)))(t).Code)
		}
	}
	early := newTopicOn(t, leader)
	Put(t, Dial(t, leader.Broker), early, strings.Repeat("x", 70_000), "early")
	keepFor("0")
	for _, member := range b.All {
		conn := Dial(t, member.Broker)
		EventuallyInCluster(t, func(t *assert.CollectT) {
			assert.NotContains(t, Segments(t, member)[0], strings.Repeat("0", 20))
			assert.EqualValues(t, 2, Must(conn.MinOffset(early))(t))
		})
	}
	keepFor("72")
	load := startTraffic(t, b.NameServer, b.AwaitStable(b.All...))

	newcomer := b.Add(settings...)
	b.ConfigureVoting(newcomer)
	b.Start(newcomer)
	b.AwaitLog(newcomer, "troupe cluster add "+BrokerName+" "+b.Entry(newcomer))
	b.Command("add", b.Entry(newcomer)).Succeeds(t)
	b.AwaitStable(b.All...)
	assert.Equal(t, "leader", roles(t, b.Command("transfer", b.Name(newcomer), "--json").Succeeds(t))[newcomer.Broker])
	assert.EqualValues(t, 2, Put(t, Dial(t, newcomer.Broker), early, "late"), "the queue goes on where it ended")
	load.finish(b.All...)
}

func newTopicOn(t *testing.T, head *process.Server) rmqclient.Queue {
	queue := rmqclient.Queue{Topic: Unique("topic")}
	require.NoError(t, Dial(t, head.Broker).CreateTopic(queue.Topic, 1))
	return queue
}

func TestClusterReplacesAWipedMemberAndRemovesItsLeader(t *testing.T) {
	ParallelCluster(t)
	b, wiped := startVotingGroup(t)
	load := startTraffic(t, b.NameServer, wiped)
	wiped.Kill()
	require.NoError(t, os.RemoveAll(wiped.Dir))
	b.Start(wiped)
	leader := b.AwaitStable(b.All...)
	load.awaitProgress()
	load.assertStoredOn(BrokerName, wiped)

	assert.Contains(t, b.Command("remove", "n9", "--yes").Fails(t), `has no member "n9"`)
	assert.Contains(t, b.Command("transfer", "n9").Fails(t), `has no member "n9"`)
	assert.Contains(t, b.Command("add", wiped.Replica).Fails(t), "such as n3-")
	assert.Contains(t, b.Command("add", "n7-"+wiped.Replica).Fails(t), "already has "+b.Name(wiped))
	assert.Contains(t, b.Command("promote", "--yes").Fails(t), "troupe cluster transfer")
	assert.Contains(t, NewCommand(t, b.NameServer, "cluster", "status", "broker-z").Fails(t), "it knows: "+BrokerName)
	assert.Contains(t, b.Command("remove", b.Name(leader)).Reading("n\n").Fails(t), "Voters that remain: 2, of which 0 may fail")
	leader = b.AwaitStable(b.All...)

	b.Command("remove", b.Name(leader)).Reading("y\n").Succeeds(t)
	require.NoError(t, leader.Stop())
	rest := b.Except(leader)
	b.AwaitStable(rest...)
	status := b.Command("status")
	table := status.Succeeds(t)
	assert.Contains(t, status.ErrorOutput(t), "broker-a would not survive the loss of a member: it has only 2 voters")
	require.Len(t, table, 3)
	assert.Regexp(t, `^BROKER +MEMBER +ID +ROLE +ADDRESS +TERM +LOG END +LAG +STATE$`, table[0])
	assert.Regexp(t, `(?m)^broker-a +n\d +0 +leader +127\.0\.0\.1:\d+ +1\.\d+ +\d+ +0 +ok$`, strings.Join(table, "\n"))
	load.finish(rest...)
}

func TestClusterCommandsReachALeaderThatIsNotInTheRoutes(t *testing.T) {
	ParallelCluster(t)
	b := NewBrokers(t, startNameServer(t).NameServer)
	elsewhere := NewBrokers(t, startNameServer(t).NameServer).Add() // a name server hears it, so it leads on
	b.All = append(b.All, elsewhere)
	b.ConfigureVoting(elsewhere, b.Add(), b.Add())
	b.Start(b.All...)
	EventuallyInCluster(t, func(t *assert.CollectT) {
		require.NoError(t, b.Admin.AskLeader(context.Background(), BrokerName, &messages.TransferLeader{Name: "n0"}))
		group := Must(b.Admin.Group(context.Background(), BrokerName))(t)
		require.NotNil(t, group.Leader)
		require.Equal(t, "n0", group.Leader.Name)
		require.Len(t, group.Replicas, 3)
		require.Empty(t, group.Leader.Report.Risk)
	})

	table := strings.Join(b.Command("status").Succeeds(t), "\n")
	assert.Regexp(t, `(?m)^broker-a +n0 +0 +leader .* 1\.\d+ +\d+ +0 +not in the routes$`, table)
	assert.Regexp(t, `(?m)^broker-a +n1 +2 +follower .* 1\.\d+ +\d+ +\d+ +ok$`, table)
	assert.Equal(t, "leader", roles(t, b.Command("transfer", "n1", "--json").Succeeds(t))[b.All[1].Broker])
}

func TestClusterReplacesALostMachineAtAnotherAddress(t *testing.T) {
	ParallelCluster(t)
	b, lost := startVotingGroup(t)
	load := startTraffic(t, b.NameServer, lost)
	lost.Kill()
	index := slices.Index(b.All, lost)
	replacement := b.Add()
	b.All[index], b.All = replacement, b.All[:3]
	b.ConfigureVoting(replacement)
	b.Start(replacement)
	b.AwaitStable(b.All...)
	load.finish(b.All...)
}

func TestClusterGrowsFromALoneBrokerAndShrinksBack(t *testing.T) {
	ParallelCluster(t)
	b := NewBrokers(t, startNameServer(t).NameServer)
	b.Add() // by its name alone, this one would found the group
	lone := b.Add()
	b.Add()
	b.Start(lone)
	load := startTraffic(t, b.NameServer, lone)
	assert.Contains(t, b.Command("add", "n3-127.0.0.1:1").Fails(t), "is not a voting group")

	require.NoError(t, lone.Stop())
	b.ConfigureVoting(b.All...)
	b.Start(b.All...)
	b.AwaitStable(b.All...)
	lone.Kill()
	load.awaitSendAfter("the first broker's kill")
	load.assertStoredOn(BrokerName, b.Except(lone)...)

	last, other := b.Except(lone)[0], b.Except(lone)[1]
	b.Command("remove", b.Name(lone), "--yes").Succeeds(t)
	b.Command("remove", b.Name(other), "--yes").Succeeds(t)
	require.NoError(t, other.Stop())
	require.NoError(t, last.Stop())
	last.Set("enableDLegerCommitLog=false", "brokerId=0")
	b.Start(last)
	load.finish(last)
}

func TestClusterRecoversFromOneSurvivor(t *testing.T) {
	ParallelCluster(t)
	b, leader := startVotingGroup(t)
	load := startTraffic(t, b.NameServer, leader)
	survivor, stale := b.Except(leader)[0], b.Except(leader)[1]
	recovery := func(flags ...string) *Command {
		return OfflineCommand(t, append(append([]string{"cluster", "recover"}, survivor.Flags()...), flags...)...)
	}
	assert.Contains(t, recovery("--yes").Fails(t), "is in use")
	assert.Contains(t, recovery("--yes", "--data", t.TempDir()).Fails(t), "has no log of a voting group")
	assert.Contains(t, recovery("--yes", "--set", "enableDLegerCommitLog=false", "--set", "brokerId=0").Fails(t), "not those of a member")
	load.pause()
	load.assertStoredOn(BrokerName, survivor)
	for _, member := range b.All {
		member.Kill()
	}
	require.NoError(t, os.RemoveAll(leader.Dir))

	assert.Contains(t, recovery().Fails(t), b.Entry(stale))
	recovery("--yes").Succeeds(t)
	b.Start(survivor)
	b.AwaitStable(survivor)
	load.resume()
	load.awaitProgress()
	for _, member := range []*process.Server{leader, stale} {
		b.Start(member)
		b.Command("add", b.Entry(member)).Succeeds(t)
	}
	b.AwaitStable(b.All...)
	load.finish(b.All...)
}

func TestClusterOnLoopbackRestartsAKilledMember(t *testing.T) {
	ParallelCluster(t)
	b := NewBrokers(t, NewTroupe(t, t.TempDir()).NameServer) // none of these servers starts: they only hold ports
	port := func(address string) string { return address[strings.LastIndex(address, ":")+1:] }
	dir := t.TempDir()
	trial := OfflineCommand(t, "start", "cluster", "--data", dir, "--restart-after", "100ms", "--namesrv-port", port(b.NameServer),
		"--broker-ports", port(b.Add().Broker)+","+port(b.Add().Broker)+","+port(b.Add().Broker))
	require.NoError(t, trial.Start())
	printed := func(pattern string) (found [][]string) {
		EventuallyInCluster(t, func(t *assert.CollectT) {
			found = regexp.MustCompile(pattern).FindAllStringSubmatch(strings.Join(trial.Lines(t), "\n"), -1)
			assert.NotEmpty(t, found, trial.ErrorOutput(t))
		})
		return found
	}
	printed("Troupe is ready")
	leader := b.AwaitStable(b.All...)
	load := startTraffic(t, b.NameServer, leader)

	pid := Must(strconv.Atoi(printed(fmt.Sprintf(`Member %s +%s, process (\d+)`, b.Name(leader), leader.Broker))[0][1]))(t)
	require.NoError(t, syscall.Kill(pid, syscall.SIGKILL))
	printed("Member " + b.Name(leader) + " has ended")
	b.AwaitStable(b.All...)
	load.finish(b.All...)

	trial.Interrupt(t)
	for _, member := range b.All {
		assert.NoFileExists(t, filepath.Join(dir, b.Name(member), "abort"), "it has stopped cleanly")
	}
}
