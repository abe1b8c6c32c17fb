package node

import (
	"fmt"
	"math/rand/v2"
	"os"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/troupemq/troupe/cmd/internal/demo"
	"github.com/troupemq/troupe/cmd/troupe/internal/cli"
)

func DemoCommand() *cobra.Command {
	var options demo.Options
	demos := cli.ParentCommand("demo", "Watch brokers fail and heal")
	demos.Long = `Each demo runs real brokers under load, on disks in memory, and does them harm.
An auditor then compares what clients were told with what is stored and consumed.
The exit code is 1 if a promise was broken.`
	for _, d := range demo.All {
		demos.AddCommand(&cobra.Command{Use: d.Name, Short: d.Summary, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error {
			if options.Duration < 0 || options.Duration > demo.LongestDuration {
				return fmt.Errorf("--duration must be between 0s and %v", demo.LongestDuration)
			}
			if !cmd.Flags().Changed("seed") {
				options.Seed = rand.Uint64N(10_000)
			}
			options.Screen = demoScreen(cmd)
			return d.Run(cmd.Context(), options)
		}})
	}
	flags := demos.PersistentFlags()
	flags.Uint64Var(&options.Seed, "seed", 0, "the `number` that fixes the load and the faults' choices (default random)")
	flags.DurationVar(&options.Duration, "duration", 8*time.Second, "how long faults go on; each comes at least once")
	flags.BoolVar(&options.Sabotage, "sabotage", false, "erase every disk before the audit, to see it fail")
	return demos
}

func demoScreen(cmd *cobra.Command) *demo.Screen {
	screen := &demo.Screen{Out: cmd.OutOrStdout()}
	if file, ok := screen.Out.(*os.File); ok && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb" {
		screen.Colour = os.Getenv("NO_COLOR") == ""
		screen.Size = func() (columns, rows int) {
			if columns, rows, err := term.GetSize(int(file.Fd())); err == nil && columns > 0 && rows > 0 {
				return columns, rows
			}
			return 80, 24
		}
	}
	return screen
}
