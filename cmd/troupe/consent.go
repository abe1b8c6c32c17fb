package main

import (
	"bufio"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
)

// consent is the --yes flag of a command that can lose something.
type consent struct{ given bool }

func (c *consent) addFlag(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().BoolVarP(&c.given, "yes", "y", false, "go ahead without asking")
	return cmd
}

// ask shows a command's effects, and fails unless the user agrees to them.
func (c *consent) ask(cmd *cobra.Command, effects ...string) error {
	for _, effect := range effects {
		fmt.Fprintln(cmd.ErrOrStderr(), printable(effect))
	}
	if c.given {
		return nil
	}
	fmt.Fprint(cmd.ErrOrStderr(), "Go ahead? [y/N] ")
	typed := make(chan string, 1)
	go func() {
		input := bufio.NewScanner(cmd.InOrStdin())
		input.Scan()
		typed <- strings.ToLower(strings.TrimSpace(input.Text()))
	}()
	select {
	case answer := <-typed:
		if answer == "y" || answer == "yes" {
			return nil
		}
	case <-cmd.Context().Done():
	}
	return errors.New("nothing was changed; answer y, or pass --yes")
}
