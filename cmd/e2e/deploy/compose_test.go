//go:build deploy

package deploy

import (
	"crypto/rand"
	"encoding/json"
	"maps"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

// composeService has the fields of `docker compose config` that the stand-in for Docker acts on.
type composeService struct {
	Command     []string
	Environment map[string]string
	Volumes     []struct{ Source, Target string }
	Ports       []struct {
		HostIP string `json:"host_ip"`
	}
	StopGracePeriod string `json:"stop_grace_period"`
}

func readComposeFile(env ...string) (map[string]composeService, error) {
	cmd := exec.Command("docker-compose", "--file", repository+"/docs/deploy/compose.yaml", "--env-file", "/dev/null", "config", "--format", "json")
	cmd.Env = append(cmd.Environ(), env...)
	text, err := output(cmd)
	if err != nil {
		return nil, err
	}
	var project struct{ Services map[string]composeService }
	err = json.Unmarshal([]byte(text), &project)
	return project.Services, err
}

// up runs a service on a new host, under its own name, and waits for the image's health check.
func (s composeService) up(t *testing.T, all *containers, name string) *container {
	image := readImage(t)
	spec := containerSpec{
		name: name, program: thisRelease(), user: image.user, command: slices.Concat(image.entrypoint, s.Command), env: image.env,
		files: map[string][]byte{"/etc/resolv.conf": []byte(resolvConf)}, volumes: map[string]string{},
	}
	for variable, value := range s.Environment {
		spec.env = append(spec.env, variable+"="+value)
	}
	for _, volume := range s.Volumes {
		spec.volumes[volume.Target] = filepath.Join(work, "compose-"+volume.Source)
	}
	on := Must(newHost())(t)
	dns.set(name, on.address)
	c := Must(all.start(spec, on))(t)
	eventually(t, func(check *assert.CollectT) { Must(output(c.inside(image.healthCheck...)))(check) })
	return c
}

func TestTheComposeFilesContainersAreReplacedUnderLoad(t *testing.T) {
	t.Parallel()
	_, err := readComposeFile()
	require.ErrorContains(t, err, "in .env", "the file has no default secret")
	password := rand.Text()
	services := Must(readComposeFile("CLUSTER_SECRET="+rand.Text(), "OPERATOR_PASSWORD="+password))(t)
	all, running := newContainers(t), map[string]*container{}
	names := slices.Sorted(maps.Keys(services))
	for _, name := range names {
		for _, port := range services[name].Ports {
			assert.Equal(t, "127.0.0.1", port.HostIP)
		}
		running[name] = services[name].up(t, all, name)
	}
	awaitMembers(t, running["namesrv-0"], "broker-a", 3)
	createTopic(t, running["namesrv-0"])
	load := startLoad(t, access{nameServers: []string{"namesrv-0:9876", "namesrv-1:9876"}, credentials: primitive.Credentials{AccessKey: "operator", SecretKey: password}})

	for _, name := range names {
		step(t, "replacing %s", name)
		require.NoError(t, running[name].stop(Must(time.ParseDuration(services[name].StopGracePeriod))(t)))
		running[name].host.remove()
		running[name] = services[name].up(t, all, name)
		for _, nameServer := range load.access.nameServers {
			awaitMembers(t, running[name], "broker-a", 3, "-n", nameServer)
		}
	}
	load.finish(load.asNewGroup())
	load.requireNoFailureAfter(0)
}
