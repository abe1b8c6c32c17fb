package main

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"
)

// version is set by the linker in a release or an image. It beats the module's version.
var version string

// buildJSON is what the go command has stamped into the binary.
type buildJSON struct {
	Version  string `json:"version"`
	Commit   string `json:"commit,omitempty"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

func thisBuild() buildJSON {
	build := buildJSON{Version: "devel", Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
	if info, ok := debug.ReadBuildInfo(); ok {
		build.Version = cmp.Or(version, strings.Trim(info.Main.Version, "()"), build.Version)
		for _, setting := range info.Settings {
			if setting.Key == "vcs.revision" {
				build.Commit = setting.Value
			}
		}
	}
	return build
}

func (b buildJSON) String() string {
	return fmt.Sprintf("%s (%s%s, %s)", b.Version, onlyIf(b.Commit != "", fmt.Sprintf("commit %.12s, ", b.Commit)), b.Go, b.Platform)
}

func versionCommand() *cobra.Command {
	o := new(operator)
	o.cmd = &cobra.Command{
		Use:   "version",
		Short: "Show this program's version",
		Example: `  troupe version
  troupe version --json`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(*cobra.Command, []string) error {
			return (&inquiry{operator: o}).conclude(thisBuild(), "troupe version %v", thisBuild())
		},
	}
	o.cmd.Flags().BoolVar(&o.json, "json", false, jsonObject)
	return o.cmd
}
