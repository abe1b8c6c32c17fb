package cli

import (
	"context"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

// runDemo returns what a demo prints into a pipe, with each run of white space as one blank.
func runDemo(t *testing.T, args ...string) (output string, _ error) {
	ctx, cancel := context.WithTimeout(t.Context(), LoadTimeout)
	defer cancel()
	command := exec.CommandContext(ctx, Binary, append([]string{"demo"}, args...)...)
	command.Dir = t.TempDir()
	printed, err := command.CombinedOutput()
	t.Logf("%s", printed)
	assert.NotContains(t, string(printed), "\x1b")
	assert.NotContains(t, string(printed), RaceReport)
	return strings.Join(strings.Fields(string(printed)), " "), err
}

func TestEachDemoShowsItsFaultsAndEndsWithACleanAudit(t *testing.T) {
	Parallel(t)
	for name, shown := range map[string][]string{
		"supervision": {"writer ↻1", "flush ↻1", "reput ↻1", "clean ↻1", `queue ×\d+ ↻1`, "pull ×4 ↻1"},
		"faults":      {"input/output error", "the broker is read-only", "is full", "the commit log is damaged", " 1 damaged, and reported", "recovered from its log"},
		"failover":    {`Kill n\d, the leader`, "off from the other two", "power of all three", " 3 of the brokers read"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			output, err := runDemo(t, name, "--seed", "7", "--duration", "1s")
			require.NoError(t, err)
			for _, pattern := range append(shown, "--seed 7", ` [1-9]\d* acknowledged 0 lost`, `Every promise was kept\.$`) {
				assert.Regexp(t, pattern, output)
			}
		})
	}
}

func TestADemoFailsIfAPromiseIsBroken(t *testing.T) {
	Parallel(t)
	output, err := runDemo(t, "supervision", "--duration", "0s", "--sabotage")
	require.EqualError(t, err, "exit status 1")
	assert.Regexp(t, `acknowledged [1-9]\d* lost.*troupe: a promise was broken: lost`, output)
	assert.NotContains(t, output, "Every promise")
}

func TestADemoRefusesWhatItDoesNotKnow(t *testing.T) {
	Parallel(t)
	for complaint, args := range map[string][]string{`unknown command "fault"`: {"fault"}, "between 0s and 10m": {"faults", "--duration", "1h"}} {
		output, err := runDemo(t, args...)
		require.EqualError(t, err, "exit status 1")
		assert.Contains(t, output, complaint)
	}
}

// Package cluster is all that troupe start runs.
func TestANodeIsBuiltWithoutTheMeansToInjectFaults(t *testing.T) {
	Parallel(t)
	packages := string(Must(exec.CommandContext(t.Context(), "go", "list", "-deps", "../../../cluster").Output())(t))
	require.Contains(t, packages, "troupe/storage/vfs\n")
	for _, injector := range []string{"/memfs\n", "/sim\n", "/demo\n"} {
		assert.NotContains(t, packages, injector)
	}
}
