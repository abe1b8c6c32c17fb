package e2e

import (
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

	"github.com/troupemq/troupe/cmd/internal/lean"
	"github.com/troupemq/troupe/cmd/internal/process"
)

func TestClusterTakesANewMemberAfterRetention(t *testing.T) {
	takeTurn(t)
	hours := make([]string, 24)
	for hour := range hours {
		hours[hour] = strconv.Itoa(hour)
	}
	settings := []string{"mappedFileSizeCommitLog=65536", "cleanResourceInterval=100", "deleteWhen=" + strings.Join(hours, ";")}
	b, leader := startVotingGroup(t, settings...)
	keepFor := func(hours string) {
		const updateSettings = 25
		for _, member := range b.all {
			require.Equal(t, lean.Success, must(dial(t, member.Broker).Call(updateSettings, nil, []byte("fileReservedTime="+hours)))(t).Code)
		}
	}
	early := newTopicOn(t, leader)
	put(t, dial(t, leader.Broker), early, strings.Repeat("x", 70_000), "early")
	keepFor("0")
	for _, member := range b.all {
		conn := dial(t, member.Broker)
		awaitSettled(t, func(t *assert.CollectT) {
			assert.NotContains(t, segments(t, member)[0], strings.Repeat("0", 20))
			assert.EqualValues(t, 2, must(conn.MinOffset(early))(t))
		})
	}
	keepFor("72")
	load := startTraffic(t, b.nameServer, b.settled(b.all...))

	newcomer := b.add(settings...)
	b.enlist(newcomer)
	b.start(newcomer)
	b.awaitLog(newcomer, "troupe cluster add "+brokerName+" "+b.entry(newcomer))
	b.command("add", b.entry(newcomer)).succeeds(t)
	b.settled(b.all...)
	assert.Equal(t, "leader", roles(t, b.command("transfer", b.name(newcomer), "--json").succeeds(t))[newcomer.Broker])
	assert.EqualValues(t, 2, put(t, dial(t, newcomer.Broker), early, "late"), "the queue goes on where it ended")
	load.finish(b.all...)
}

func newTopicOn(t *testing.T, head *process.Server) lean.Queue {
	queue := lean.Queue{Topic: unique("topic")}
	require.NoError(t, dial(t, head.Broker).CreateTopic(queue.Topic, 1))
	return queue
}

func TestClusterReplacesAWipedMemberAndRemovesItsLeader(t *testing.T) {
	takeTurn(t)
	b, wiped := startVotingGroup(t)
	load := startTraffic(t, b.nameServer, wiped)
	wiped.Kill()
	require.NoError(t, os.RemoveAll(wiped.Dir))
	b.start(wiped)
	leader := b.settled(b.all...)
	load.flows()
	load.heldBy(brokerName, wiped)

	assert.Contains(t, b.command("remove", "n9", "--yes").fails(t), `has no member "n9"`)
	assert.Contains(t, b.command("transfer", "n9").fails(t), `has no member "n9"`)
	assert.Contains(t, b.command("add", wiped.Replica).fails(t), "such as n3-")
	assert.Contains(t, b.command("add", "n7-"+wiped.Replica).fails(t), "already has "+b.name(wiped))
	assert.Contains(t, b.command("promote", "--yes").fails(t), "troupe cluster transfer")
	assert.Contains(t, newCommand(t, b.nameServer, "cluster", "status", "broker-z").fails(t), "it knows: "+brokerName)
	assert.Contains(t, b.command("remove", b.name(leader)).reading("n\n").fails(t), "Voters that remain: 2, of which 0 may fail")
	leader = b.settled(b.all...)

	b.command("remove", b.name(leader)).reading("y\n").succeeds(t)
	require.NoError(t, leader.Stop())
	rest := b.except(leader)
	b.settled(rest...)
	table := b.command("status").succeeds(t)
	require.Len(t, table, 3)
	assert.Regexp(t, `^BROKER +MEMBER +ID +ROLE +ADDRESS +TERM +LOG END +LAG +STATE$`, table[0])
	assert.Regexp(t, `(?m)^broker-a +n\d +0 +leader +127\.0\.0\.1:\d+ +1\.\d+ +\d+ +0 +ok$`, strings.Join(table, "\n"))
	load.finish(rest...)
}

func TestClusterReplacesALostMachineAtAnotherAddress(t *testing.T) {
	takeTurn(t)
	b, lost := startVotingGroup(t)
	load := startTraffic(t, b.nameServer, lost)
	lost.Kill()
	index := slices.Index(b.all, lost)
	replacement := b.add()
	b.all[index], b.all = replacement, b.all[:3]
	b.enlist(replacement)
	b.start(replacement)
	b.settled(b.all...)
	load.finish(b.all...)
}

func TestClusterGrowsFromALoneBrokerAndShrinksBack(t *testing.T) {
	takeTurn(t)
	b := newBrokers(t, startNameServer(t).NameServer)
	b.add() // by its name alone, this one would found the group
	lone := b.add()
	b.add()
	b.start(lone)
	load := startTraffic(t, b.nameServer, lone)
	assert.Contains(t, b.command("add", "n3-127.0.0.1:1").fails(t), "is not a voting group")

	require.NoError(t, lone.Stop())
	b.enlist(b.all...)
	b.start(b.all...)
	b.settled(b.all...)
	lone.Kill()
	load.goesOnAfter("the first broker's kill")
	load.heldBy(brokerName, b.except(lone)...)

	last, other := b.except(lone)[0], b.except(lone)[1]
	b.command("remove", b.name(lone), "--yes").succeeds(t)
	b.command("remove", b.name(other), "--yes").succeeds(t)
	require.NoError(t, other.Stop())
	require.NoError(t, last.Stop())
	last.Set("enableDLegerCommitLog=false", "brokerId=0")
	b.start(last)
	load.finish(last)
}

func TestClusterRecoversFromOneSurvivor(t *testing.T) {
	takeTurn(t)
	b, leader := startVotingGroup(t)
	load := startTraffic(t, b.nameServer, leader)
	survivor, stale := b.except(leader)[0], b.except(leader)[1]
	recovery := func(flags ...string) *command {
		return offline(t, append(append([]string{"cluster", "recover"}, survivor.Flags()...), flags...)...)
	}
	assert.Contains(t, recovery("--yes").fails(t), "is in use")
	assert.Contains(t, recovery("--yes", "--data", t.TempDir()).fails(t), "has no log of a voting group")
	assert.Contains(t, recovery("--yes", "--set", "enableDLegerCommitLog=false", "--set", "brokerId=0").fails(t), "not those of a member")
	load.pause()
	load.heldBy(brokerName, survivor)
	for _, member := range b.all {
		member.Kill()
	}
	require.NoError(t, os.RemoveAll(leader.Dir))

	assert.Contains(t, recovery().fails(t), b.entry(stale))
	recovery("--yes").succeeds(t)
	b.start(survivor)
	b.settled(survivor)
	load.resume()
	load.flows()
	for _, member := range []*process.Server{leader, stale} {
		b.start(member)
		b.command("add", b.entry(member)).succeeds(t)
	}
	b.settled(b.all...)
	load.finish(b.all...)
}

func TestClusterOnLoopbackRestartsAKilledMember(t *testing.T) {
	takeTurn(t)
	b := newBrokers(t, newTroupe(t, t.TempDir()).NameServer) // none of these servers starts: they only hold ports
	port := func(address string) string { return address[strings.LastIndex(address, ":")+1:] }
	dir := t.TempDir()
	trial := offline(t, "start", "cluster", "--data", dir, "--restart-after", "100ms", "--namesrv-port", port(b.nameServer),
		"--broker-ports", port(b.add().Broker)+","+port(b.add().Broker)+","+port(b.add().Broker))
	require.NoError(t, trial.Start())
	printed := func(pattern string) (found [][]string) {
		awaitSettled(t, func(t *assert.CollectT) {
			found = regexp.MustCompile(pattern).FindAllStringSubmatch(strings.Join(trial.lines(t), "\n"), -1)
			assert.NotEmpty(t, found, trial.stderr(t))
		})
		return found
	}
	printed("Troupe is ready")
	leader := b.settled(b.all...)
	load := startTraffic(t, b.nameServer, leader)

	pid := must(strconv.Atoi(printed(fmt.Sprintf(`Member %s +%s, process (\d+)`, b.name(leader), leader.Broker))[0][1]))(t)
	require.NoError(t, syscall.Kill(pid, syscall.SIGKILL))
	printed("Member " + b.name(leader) + " has ended")
	b.settled(b.all...)
	load.finish(b.all...)

	trial.interrupt(t)
	for _, member := range b.all {
		assert.NoFileExists(t, filepath.Join(dir, b.name(member), "abort"), "it has stopped cleanly")
	}
}
