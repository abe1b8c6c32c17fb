//go:build deploy

package deploy

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/process"
)

const (
	repository = "../../.."
	// workVariable gives the run inside the namespaces its folder.
	workVariable = "DEPLOY_TEST_FOLDER"
	// patience bounds every wait. The longest is for a stock client that has lost a pull, and then its route: 30 s each.
	patience = 2 * time.Minute
)

// work has the programs under test, and all that the tests write.
var work = os.Getenv(workVariable)

func thisRelease() string { return filepath.Join(work, "troupe") }
func release1() string    { return filepath.Join(work, "troupe-1") }

func TestMain(m *testing.M) {
	run := buildAndEnterNamespaces
	if work != "" {
		run = func() error { return runTests(m) }
	}
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// buildAndEnterNamespaces does what needs the network, and then runs this program again without it.
// That run is the first process of its own PID namespace, so all that it starts ends with it.
func buildAndEnterNamespaces() (err error) {
	for _, tool := range []string{"helm", "kubectl", "etcd", "kube-apiserver", "kube-controller-manager", "docker-compose", "ip", "nsenter", "unshare"} {
		if _, err := exec.LookPath(tool); err != nil {
			return fmt.Errorf("%w: doc.go says how to run these tests", err)
		}
	}
	work, err = os.MkdirTemp("", "troupe-deploy-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(work)
	// A container has no C library.
	if err := os.Setenv("CGO_ENABLED", "0"); err != nil {
		return err
	}
	if _, err := process.Build(work); err != nil {
		return err
	}
	if err := buildRelease1(); err != nil {
		return err
	}
	namespaces := []string{"--user", "--map-root-user", "--net", "--mount", "--pid", "--kill-child", "--mount-proc"}
	inside := exec.Command("unshare", append(namespaces, os.Args...)...)
	inside.Env = []string{workVariable + "=" + work, "PATH=" + os.Getenv("PATH"), "HOME=" + work, "TMPDIR=" + work}
	inside.Stdout, inside.Stderr = os.Stdout, os.Stderr
	inside.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return inside.Run()
}

func runTests(m *testing.M) error {
	if os.Getpid() != 1 {
		return errors.New("unset " + workVariable + ": the tests change the network, and must make their own")
	}
	// The tests mostly wait, so all of them run at once.
	if err := flag.Set("test.parallel", "16"); err != nil {
		return err
	}
	flag.Parse()
	if err := startNetwork(); err != nil {
		return err
	}
	m.Run()
	return nil
}

// output runs a command to its end and returns its standard output. An error has all that it printed.
func output(cmd *exec.Cmd) (string, error) {
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil {
		return "", fmt.Errorf("%s: %w\n%s%s", cmd, err, &stdout, &stderr)
	}
	return stdout.String(), nil
}

func eventually(t *testing.T, check func(*assert.CollectT)) {
	t.Helper()
	require.EventuallyWithT(t, check, patience, 500*time.Millisecond)
}

// step logs the time, so that a failure can be found in the nodes' logs.
func step(t *testing.T, format string, args ...any) {
	t.Helper()
	t.Log(time.Now().UTC().Format("15:04:05.000"), fmt.Sprintf(format, args...))
}
