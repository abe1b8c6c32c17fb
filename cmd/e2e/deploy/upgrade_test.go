//go:build deploy

package deploy

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/process"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

const (
	release1Commit = "49c235d6ef6b2b714a26ac399b576ba5c9bbd8cc"
	// routeInterval is how long a stock client keeps a route.
	routeInterval = 30 * time.Second
)

// buildRelease1 builds the first release from the repository's history, once for each machine.
func buildRelease1() error {
	cache, err := os.UserCacheDir()
	if err != nil {
		return err
	}
	cached := filepath.Join(cache, "troupe-ci", "troupe-"+release1Commit)
	if _, err := os.Stat(cached); err != nil {
		archive, source := filepath.Join(work, "release1.tar"), filepath.Join(work, "release1")
		if err := process.RunTool("git", "-C", repository, "archive", "--prefix=release1/", "-o", archive, release1Commit); err != nil {
			return fmt.Errorf("release 1 is built from the history, so a shallow clone needs `git fetch --unshallow`: %w", err)
		}
		if err := process.RunTool("tar", "-xf", archive, "-C", work); err != nil {
			return err
		}
		partial := fmt.Sprintf("%s.%d", cached, os.Getpid())
		if err := process.RunTool("go", "build", "-C", source, "-buildvcs=false", "-o", partial, "./cmd/troupe"); err != nil {
			return err
		}
		if err := os.Rename(partial, cached); err != nil {
			return err
		}
	}
	return os.Symlink(cached, release1())
}

// machine keeps its address, its file and its folders while its program is replaced.
type machine struct {
	*container
	t    *testing.T
	all  *containers
	spec containerSpec
	host *host
}

// site is a set-up of docs/cluster.md: two name servers, and the members of broker-a.
type site struct {
	t                    *testing.T
	all                  *containers
	nameServers, members []*machine
	access               access
}

// newSite starts the name servers, with release 1.
func newSite(t *testing.T) *site {
	s := &site{t: t, all: newContainers(t)}
	for i := range 2 {
		m := s.newMachine(fmt.Sprint("namesrv", i), "namesrv")
		s.nameServers = append(s.nameServers, m)
		s.access.nameServers = append(s.access.nameServers, m.host.address.String()+":9876")
	}
	for _, m := range s.nameServers {
		s.install(m, "bindAddress=0.0.0.0")
	}
	return s
}

func (s *site) newMachine(name, role string) *machine {
	spec := containerSpec{name: name, user: "1000", command: []string{"troupe", "start", role, "-c", "/etc/troupe.conf", "--data", "/srv/data"},
		volumes: map[string]string{"/srv": Must(os.MkdirTemp(work, name))(s.t)}}
	return &machine{t: s.t, all: s.all, spec: spec, host: Must(newHost())(s.t)}
}

// install starts release 1 on a machine, with these lines as its file.
func (s *site) install(m *machine, lines ...string) {
	m.spec.files = map[string][]byte{"/etc/troupe.conf": []byte(strings.Join(lines, "\n"))}
	m.spec.env = []string{"PATH=/usr/local/bin:" + os.Getenv("PATH"), "NAMESRV_ADDR=" + strings.Join(s.access.nameServers, ";")}
	m.start(release1())
}

func (s *site) installBroker(m *machine, group string, lines ...string) {
	s.install(m, append(lines, "brokerName="+group, "brokerIP1="+m.host.address.String())...)
}

// startVotingGroup gives a new site three members of release 1, and the topic.
func startVotingGroup(t *testing.T) *site {
	s := newSite(t)
	var peers []string
	for i := range 3 {
		m := s.newMachine(fmt.Sprint("n", i), "broker")
		s.members = append(s.members, m)
		peers = append(peers, fmt.Sprintf("%s-%s:40911", m.spec.name, m.host.address))
	}
	for _, m := range s.members {
		s.installBroker(m, "broker-a", "enableDLegerCommitLog=true", "dLegerPeers="+strings.Join(peers, ";"), "dLegerSelfId="+m.spec.name)
	}
	s.awaitOK()
	createTopic(t, s.operator())
	return s
}

func (m *machine) start(program string) {
	m.spec.program = program
	m.container = Must(m.all.start(m.spec, m.host))(m.t)
}

func (m *machine) shutDown() { require.NoError(m.t, m.stop(patience)) }

func (m *machine) restart(program string) {
	m.shutDown()
	m.start(program)
}

func (m *machine) folder(name string) string { return filepath.Join(m.spec.volumes["/srv"], name) }

// operator is where the commands run, with the release that the first name server has.
func (s *site) operator() *container { return s.nameServers[0].container }

// awaitOK waits until every name server shows every member as ok, and returns the leader.
func (s *site) awaitOK() (leader *machine, followers []*machine) {
	s.t.Helper()
	var name string
	for i, m := range s.nameServers {
		name = awaitMembers(s.t, m.container, "broker-a", len(s.members), "-n", s.access.nameServers[i])
	}
	for _, m := range s.members {
		if m.spec.name == name {
			leader = m
		} else {
			followers = append(followers, m)
		}
	}
	return leader, followers
}

func (s *site) replicas() (all []*container) {
	for _, m := range s.members {
		all = append(all, m.container)
	}
	return all
}

func (s *site) restartNameServers(program string) {
	step(s.t, "restarting the name servers with %s", filepath.Base(program))
	for _, m := range s.nameServers {
		m.restart(program)
		s.awaitOK()
	}
}

// upgradeAllButOne takes the steps of docs/upgrading.md up to the trial, in which a new member leads and an old one follows.
func (s *site) upgradeAllButOne(load *load) (old *machine, upgraded []*machine) {
	t := s.t
	s.restartNameServers(thisRelease())
	leader, followers := s.awaitOK()
	first, old := followers[0], followers[1]
	step(t, "upgrading %s", first.name)
	first.restart(thisRelease())
	s.awaitOK()
	load.awaitSends()
	load.requireNoFailureAfter(0)

	step(t, "moving the lead from %s to %s, and upgrading %[1]s", leader.name, first.name)
	Must(s.operator().troupe("cluster", "transfer", "broker-a", first.name))(t)
	leader.restart(thisRelease())
	s.awaitOK()
	load.awaitSends()
	step(t, "%d sends have failed; the trial begins", len(load.failed()))
	time.Sleep(routeInterval)
	return old, []*machine{first, leader}
}

// stepBack puts release 1 on a member again, on a new folder.
func (s *site) stepBack(m *machine) {
	step(s.t, "taking %s back to release 1", m.name)
	m.shutDown()
	require.NoError(s.t, os.Rename(m.folder("data"), m.folder("data-format-2")))
	m.start(release1())
	s.awaitOK()
}

func TestUpgradingAVotingGroupWithAStepBack(t *testing.T) {
	t.Parallel()
	s := startVotingGroup(t)
	load := startLoad(t, s.access)
	Must(s.operator().troupe("backup", "/srv/backup"))(t)
	old, upgraded := s.upgradeAllButOne(load)
	failedBefore := len(load.failed())

	s.stepBack(upgraded[1])
	load.awaitSends()
	step(t, "upgrading %s again, and then %s", upgraded[1].name, old.name)
	for _, m := range []*machine{upgraded[1], old} {
		m.restart(thisRelease())
		s.awaitOK()
		load.awaitSends()
	}
	Must(s.operator().troupe("cluster", "transfer", "broker-a", old.name))(t)
	load.finish(fromEach(s.replicas()...))
	load.requireNoFailureAfter(failedBefore)
	Must(s.operator().troupe("doctor"))(t)

	step(t, "release 1 refuses an upgraded folder, and still reads the backup")
	_, err := output(exec.Command(release1(), "store", "verify", upgraded[1].folder("data-format-2")))
	assert.ErrorContains(t, err, "format 2")
	Must(output(exec.Command(release1(), "store", "verify", s.nameServers[0].folder("backup"))))(t)
}

func TestTakingAVotingGroupAllTheWayBack(t *testing.T) {
	t.Parallel()
	s := startVotingGroup(t)
	load := startLoad(t, s.access)
	old, upgraded := s.upgradeAllButOne(load)

	Must(s.operator().troupe("cluster", "transfer", "broker-a", old.name))(t)
	for _, m := range upgraded {
		s.stepBack(m)
	}
	s.restartNameServers(release1())
	load.finish(fromEach(s.replicas()...))
}

func TestUpgradingAMasterAndItsSlaveAndThenMovingBack(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	troupe := func(args ...string) string {
		t.Helper()
		return Must(s.operator().troupe(args...))(t)
	}
	master, slave := s.newMachine("master", "broker"), s.newMachine("slave", "broker")
	s.members = []*machine{master, slave}
	s.installBroker(master, "broker-a")
	s.installBroker(slave, "broker-a", "brokerRole=SLAVE", "brokerId=1")
	s.awaitOK()
	createTopic(t, s.operator())
	load := startLoad(t, s.access)

	s.restartNameServers(thisRelease())
	slave.restart(thisRelease())
	s.awaitOK()
	load.awaitSends()
	s.stepBack(slave)
	load.awaitSends()
	load.requireNoFailureAfter(0)
	for _, m := range []*machine{slave, master} {
		m.restart(thisRelease())
		s.awaitOK()
	}
	load.finish(fromEach(s.replicas()...))

	step(t, "moving to a new broker of release 1")
	s.installBroker(s.newMachine("other", "broker"), "broker-b")
	awaitMembers(t, s.operator(), "broker-b", 1)
	createTopic(t, s.operator())
	eventually(t, func(c *assert.CollectT) {
		assert.Contains(c, Must(s.operator().troupe("broker", "drain", "broker-a", "--json"))(c), `"empty":true`)
	})
	troupe("send", topic, "after the move")
	master.shutDown()
	slave.shutDown()
	troupe("broker", "forget", "broker-a")
	eventually(t, func(c *assert.CollectT) { assert.Contains(c, load.inbox.Bodies(), "after the move") })
}
