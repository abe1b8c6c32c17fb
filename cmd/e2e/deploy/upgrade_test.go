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

// site is the set-up of docs/cluster.md: two name servers and a voting group of three.
type site struct {
	nameServers, members []*machine
	access               access
}

func startRelease1(t *testing.T) *site {
	all, s := newContainers(t), new(site)
	add := func(name, role string) *machine {
		spec := containerSpec{name: name, user: "1000", command: []string{"troupe", "start", role, "-c", "/etc/troupe.conf", "--data", "/srv/data"},
			volumes: map[string]string{"/srv": Must(os.MkdirTemp(work, name))(t)}}
		return &machine{t: t, all: all, spec: spec, host: Must(newHost())(t)}
	}
	for i := range 2 {
		m := add(fmt.Sprint("namesrv", i), "namesrv")
		s.nameServers = append(s.nameServers, m)
		s.access.nameServers = append(s.access.nameServers, m.host.address.String()+":9876")
	}
	var peers []string
	for i := range 3 {
		m := add(fmt.Sprint("n", i), "broker")
		s.members = append(s.members, m)
		peers = append(peers, fmt.Sprintf("%s-%s:40911", m.spec.name, m.host.address))
	}
	list := strings.Join(s.access.nameServers, ";")
	start := func(m *machine, lines ...string) {
		m.spec.files = map[string][]byte{"/etc/troupe.conf": []byte(strings.Join(lines, "\n"))}
		m.spec.env = []string{"PATH=/usr/local/bin:" + os.Getenv("PATH"), "NAMESRV_ADDR=" + list}
		m.start(release1())
	}
	for _, m := range s.nameServers {
		start(m, "bindAddress=0.0.0.0")
	}
	for _, m := range s.members {
		start(m, "brokerName=broker-a", "brokerIP1="+m.host.address.String(), "namesrvAddr="+list,
			"enableDLegerCommitLog=true", "dLegerPeers="+strings.Join(peers, ";"), "dLegerSelfId="+m.spec.name)
	}
	s.awaitOK(t)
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
func (s *site) awaitOK(t *testing.T) (leader *machine, followers []*machine) {
	t.Helper()
	var name string
	for i, m := range s.nameServers {
		name = awaitMembers(t, m.container, "broker-a", len(s.members), "-n", s.access.nameServers[i])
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

// upgradeAllButOne takes the steps of docs/upgrading.md up to the trial, in which a new member leads and an old one follows.
func (s *site) upgradeAllButOne(t *testing.T, load *load) (old *machine, upgraded []*machine) {
	step(t, "upgrading the name servers")
	for _, m := range s.nameServers {
		m.restart(thisRelease())
		s.awaitOK(t)
	}
	leader, followers := s.awaitOK(t)
	first, old := followers[0], followers[1]
	step(t, "upgrading %s", first.name)
	first.restart(thisRelease())
	s.awaitOK(t)
	load.awaitSends()
	load.requireNoFailureAfter(0)

	step(t, "moving the lead from %s to %s, and upgrading %[1]s", leader.name, first.name)
	Must(s.operator().troupe("cluster", "transfer", "broker-a", first.name))(t)
	leader.restart(thisRelease())
	s.awaitOK(t)
	load.awaitSends()
	step(t, "%d sends have failed; the trial begins", len(load.failed()))
	time.Sleep(routeInterval)
	return old, []*machine{first, leader}
}

// stepBack puts release 1 on a member again, on a new folder.
func (s *site) stepBack(t *testing.T, m *machine) {
	step(t, "taking %s back to release 1", m.name)
	m.shutDown()
	require.NoError(t, os.Rename(m.folder("data"), m.folder("data-format-2")))
	m.start(release1())
	s.awaitOK(t)
}

func TestUpgradingAVotingGroupWithAStepBack(t *testing.T) {
	t.Parallel()
	s := startRelease1(t)
	load := startLoad(t, s.access)
	Must(s.operator().troupe("backup", "/srv/backup"))(t)
	old, upgraded := s.upgradeAllButOne(t, load)
	failedBefore := len(load.failed())

	s.stepBack(t, upgraded[1])
	load.awaitSends()
	step(t, "upgrading %s again, and then %s", upgraded[1].name, old.name)
	for _, m := range []*machine{upgraded[1], old} {
		m.restart(thisRelease())
		s.awaitOK(t)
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
	s := startRelease1(t)
	load := startLoad(t, s.access)
	old, upgraded := s.upgradeAllButOne(t, load)

	Must(s.operator().troupe("cluster", "transfer", "broker-a", old.name))(t)
	for _, m := range upgraded {
		s.stepBack(t, m)
	}
	step(t, "taking the name servers back")
	for _, m := range s.nameServers {
		m.restart(release1())
		s.awaitOK(t)
	}
	load.finish(fromEach(s.replicas()...))
}
