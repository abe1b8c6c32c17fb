package main

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var freeze = flag.Bool("freeze", false, "take the present commands and flags as the released ones")

func TestReleasedCommandsAndFlagsStillExist(t *testing.T) {
	const path = "testdata/released.txt"
	have := describeCommand(rootCommand())
	slices.Sort(have)
	if *freeze {
		require.NoError(t, os.WriteFile(path, []byte(strings.Join(have, "\n")+"\n"), 0o644))
	}
	released, err := os.ReadFile(path)
	require.NoError(t, err)
	for line := range strings.Lines(string(released)) {
		assert.True(t, slices.Contains(have, strings.TrimSpace(line)), "released, and now gone or changed: %s", line)
	}
}

// describeCommand leaves out what is hidden, which is no promise.
func describeCommand(cmd *cobra.Command) []string {
	lines := []string{cmd.CommandPath()}
	for _, alias := range cmd.Aliases {
		lines = append(lines, cmd.CommandPath()+" is also "+alias)
	}
	for _, flags := range []*pflag.FlagSet{cmd.LocalFlags(), cmd.InheritedFlags()} {
		flags.VisitAll(func(f *pflag.Flag) {
			if f.Hidden {
				return
			}
			lines = append(lines, fmt.Sprintf("%s --%s %s", cmd.CommandPath(), f.Name, f.Value.Type()))
			if f.Shorthand != "" {
				lines = append(lines, fmt.Sprintf("%s --%s is also -%s", cmd.CommandPath(), f.Name, f.Shorthand))
			}
		})
	}
	for _, child := range cmd.Commands() {
		if !child.Hidden {
			lines = append(lines, describeCommand(child)...)
		}
	}
	return lines
}
