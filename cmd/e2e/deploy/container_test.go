//go:build deploy

package deploy

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const programPath = "/usr/local/bin/troupe"

// image is what the Dockerfile gives a container.
type image struct {
	user                         string
	env, entrypoint, healthCheck []string
}

func readImage(t *testing.T) (i image) {
	dockerfile, err := os.ReadFile(filepath.Join(repository, "Dockerfile"))
	require.NoError(t, err)
	i.env = []string{"PATH=/usr/local/bin:" + os.Getenv("PATH")}
	for line := range strings.Lines(string(dockerfile)) {
		switch instruction, rest, _ := strings.Cut(line, " "); instruction {
		case "USER":
			i.user, _, _ = strings.Cut(rest, ":")
		case "ENV":
			i.env = append(i.env, strings.Fields(rest)...)
		case "ENTRYPOINT":
			require.NoError(t, json.Unmarshal([]byte(rest), &i.entrypoint))
		case "HEALTHCHECK":
			_, command, _ := strings.Cut(rest, "CMD")
			require.NoError(t, json.Unmarshal([]byte(command), &i.healthCheck))
		}
	}
	return i
}

// containerSpec is a program with its own root folder, which is read-only but for the volumes and /dev/shm.
type containerSpec struct {
	name         string
	program      string
	user         string
	command, env []string
	// files are by their path in the container, as are the volumes' folders.
	files   map[string][]byte
	volumes map[string]string
}

// container is one run of a containerSpec.
type container struct {
	containerSpec
	host  *host
	root  string
	cmd   *exec.Cmd
	ended chan struct{}
	exit  error // set before ended is closed
}

// containers starts a test's containers, and kills them at its end. If the test has failed it shows their logs.
type containers struct {
	mu      sync.Mutex
	started []*container
}

func newContainers(t *testing.T) *containers {
	all := new(containers)
	t.Cleanup(func() {
		for _, c := range all.started {
			c.kill()
		}
		if !t.Failed() {
			return
		}
		for _, c := range all.started {
			t.Logf("%s at %s logged:\n%s", c.name, c.host.address, c.log())
		}
	})
	return all
}

func (all *containers) start(spec containerSpec, on *host) (*container, error) {
	root, err := makeRoot(spec)
	if err != nil {
		return nil, err
	}
	log, err := os.Create(root + ".log")
	if err != nil {
		return nil, err
	}
	defer log.Close()
	c := &container{containerSpec: spec, host: on, root: root, ended: make(chan struct{})}
	c.cmd = c.inside(spec.command...)
	c.cmd.Stdout, c.cmd.Stderr = log, log
	if err := c.cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		c.exit = c.cmd.Wait()
		close(c.ended)
	}()
	all.mu.Lock()
	defer all.mu.Unlock()
	all.started = append(all.started, c)
	return c, nil
}

// makeRoot mounts a container's file system. The mounts end with the tests' namespace.
func makeRoot(spec containerSpec) (string, error) {
	root, err := os.MkdirTemp(work, spec.name+"-")
	if err != nil {
		return "", err
	}
	if err := syscall.Mount("tmpfs", root, "tmpfs", 0, ""); err != nil {
		return "", err
	}
	var problems []error
	write := func(path string, content []byte) {
		problems = append(problems, os.MkdirAll(filepath.Dir(root+path), 0o755), os.WriteFile(root+path, content, 0o440))
	}
	mount := func(source, path, kind string, flags uintptr) {
		problems = append(problems, os.MkdirAll(root+path, 0o755), syscall.Mount(source, root+path, kind, flags, ""))
	}
	for path, content := range spec.files {
		write(path, content)
	}
	for path, folder := range spec.volumes {
		problems = append(problems, os.MkdirAll(folder, 0o700))
		mount(folder, path, "", syscall.MS_BIND)
	}
	mount("/proc", "/proc", "", syscall.MS_BIND|syscall.MS_REC)
	mount("tmpfs", "/dev/shm", "tmpfs", 0)
	write(programPath, nil)
	problems = append(problems, syscall.Mount(spec.program, root+programPath, "", syscall.MS_BIND, ""))
	// The first mount may be busy: a child that has just been forked still has these files open for writing.
	mount(root, "", "", syscall.MS_BIND|syscall.MS_REC)
	mount("", "", "", syscall.MS_BIND|syscall.MS_REMOUNT|syscall.MS_RDONLY)
	return root, errors.Join(problems...)
}

// inside prepares a command with the container's network, files, variables and user, who has no capabilities.
func (c *container) inside(command ...string) *exec.Cmd {
	enter := []string{"unshare", "--user", "--map-user=" + c.user, "--map-group=" + c.user, "--root=" + c.root}
	cmd := c.host.command(slices.Concat(enter, command)...)
	cmd.Env = c.env
	return cmd
}

// troupe runs a command beside the container's own, as `kubectl exec` and `docker exec` do.
func (c *container) troupe(args ...string) (string, error) {
	return output(c.inside(append([]string{"troupe"}, args...)...))
}

// stop sends SIGTERM, and fails unless the program then ends well within the grace period.
func (c *container) stop(grace time.Duration) error {
	if err := c.cmd.Process.Signal(syscall.SIGTERM); err != nil {
		return fmt.Errorf("%s: %w", c.name, err)
	}
	select {
	case <-c.ended:
		return c.exit
	case <-time.After(grace):
		c.kill()
		return fmt.Errorf("%s was still running %s after SIGTERM", c.name, grace)
	}
}

func (c *container) kill() {
	_ = c.cmd.Process.Kill() // fails only if it has ended
	<-c.ended
}

func (c *container) log() string {
	text, err := os.ReadFile(c.root + ".log")
	if err != nil {
		return err.Error()
	}
	return string(text)
}
