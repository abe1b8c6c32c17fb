package node

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/process"
	"github.com/troupemq/troupe/cmd/internal/rmqclient"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

func TestConfigBlackListAndTopicListKeysAreHonoured(t *testing.T) {
	Parallel(t)
	const updateBrokerConfig, allTopics, clusterTopics = 25, 206, 224
	server := StartTroupe(t, "configBlackList=fileReservedTime", "enableTopicList=false")
	assert.Contains(t, Must(Dial(t, server.Broker).Call(updateBrokerConfig, nil, []byte("fileReservedTime=1")))(t).Remark, "configBlackList")
	for _, code := range []int{allTopics, clusterTopics} {
		reply := Must(Dial(t, server.NameServer).Call(code, rmqclient.Fields{"cluster": "DefaultCluster"}, nil))(t)
		assert.Contains(t, reply.Remark, "enableTopicList")
		assert.Empty(t, reply.Body)
	}
	Must(Dial(t, server.NameServer).Route("TBW102"))(t)
}

// image is the Dockerfile's environment and health check, with its folders moved into a temporary one.
type image struct {
	t       *testing.T
	volume  string
	env     []string
	healthy []string
}

func readImage(t *testing.T) *image {
	root := Must(os.MkdirTemp("", "image"))(t) // a socket's path must be short
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(root)) })
	i := &image{t: t, volume: filepath.Join(root, "volume")}
	dockerfile := strings.NewReplacer("/var/lib/troupe", i.volume, "/dev/shm", root).Replace(string(Must(os.ReadFile("../../../Dockerfile"))(t)))
	for line := range strings.Lines(dockerfile) {
		if variables, found := strings.CutPrefix(line, "ENV "); found {
			i.env = append(i.env, strings.Fields(variables)...)
		}
	}
	check := regexp.MustCompile(`HEALTHCHECK .* CMD \["troupe", "(.*)"\]`).FindStringSubmatch(dockerfile)
	require.NotNil(t, check)
	i.healthy = check[1:]
	return i
}

// container prepares a node that is given a file, and no --data.
func (i *image) container(file string) *process.Server {
	path := filepath.Join(i.t.TempDir(), "broker.conf")
	WriteText(i.t, path, file)
	server := NewTroupe(i.t, i.t.TempDir())
	const withoutData = `program=$1; shift 4; exec "$program" start -c "$0" "$@"`
	server.Under("sh", "-c", withoutData, path)
	server.Under("env", i.env...)
	return server
}

func (i *image) healthCheck() *Command {
	check := OfflineCommand(i.t, i.healthy...)
	check.Env = i.env
	return check
}

func TestAMountedFileBeatsTheDockerImage(t *testing.T) {
	Parallel(t)
	i, named := readImage(t), t.TempDir()
	server := i.container("bindAddress=127.0.0.1\nhttpEnable=false\nstorePathRootDir=" + named)
	for range 2 { // the second start finds the socket of the first
		require.NoError(t, server.Start())
		i.healthCheck().Succeeds(t)
		server.Kill()
		i.healthCheck().Fails(t)
	}
	assert.Contains(t, server.Stdout(), "loopback only")
	assert.DirExists(t, filepath.Join(named, "commitlog"))
	assert.NoDirExists(t, i.volume)
}

func TestAMountedFileCannotLeaveTheImagesStoreBehind(t *testing.T) {
	Parallel(t)
	i, named := readImage(t), t.TempDir()
	first := i.container("bindAddress=127.0.0.1")
	require.NoError(t, first.Start())
	require.NoError(t, first.Stop())

	var refusal *process.StartError
	require.ErrorAs(t, i.container("bindAddress=127.0.0.1\nstorePathRootDir="+named).Start(), &refusal)
	assert.Contains(t, refusal.Output, i.volume+" already holds a store")
	assert.Empty(t, Must(os.ReadDir(named))(t))
}
