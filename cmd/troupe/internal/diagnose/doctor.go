// Package diagnose has the commands that look for trouble in a running cluster: doctor and actors.
package diagnose

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/troupemq/troupe/cmd/internal/admin"
	"github.com/troupemq/troupe/cmd/troupe/internal/cli"
	"github.com/troupemq/troupe/cmd/troupe/internal/display"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/collect"
)

// reachTime is how long a broker has to answer at the address that it gives to clients.
const reachTime = 8 * time.Second

type diagnosisJSON struct {
	// Brokers are NAME at ADDRESS.
	Brokers  []string     `json:"brokers"`
	Groups   int32        `json:"groups"`
	Findings []findingRow `json:"findings"`
	Omitted  int32        `json:"omitted,omitempty"`
	// Complete: every broker has answered every question.
	Complete bool `json:"complete"`
}

type findingRow struct {
	Kind    string `json:"kind"`
	Urgent  bool   `json:"urgent"`
	Subject string `json:"subject"`
	Problem string `json:"problem"`
	Fix     string `json:"fix"`
}

func findingRowOf(f *messages.Diagnosis_Finding) findingRow {
	return findingRow{strings.ToLower(strings.ReplaceAll(f.Kind.String(), "_", "-")), f.Urgent, f.Subject, f.Problem, f.Fix}
}

func DoctorCommand() *cobra.Command {
	return cli.WithClusterAdmin(&cobra.Command{
		Use:   "doctor",
		Short: "Check the cluster, and say how to fix what is wrong",
		Long: `Check the brokers and the consumer groups, and say how to fix what is wrong. It also tries the
address that each broker gives to clients, so run it where the clients run.

It exits with 1 if a finding is urgent or a broker does not answer, and with 0 for warnings alone.
A name server misses a broker that has stopped for an hour, or until troupe broker forget.`,
		Example: `  troupe doctor
  troupe doctor -n 10.0.0.1:9876 --json`,
	}, 0, 0, cli.JSONObjectUsage, func(run *cli.Run, _ []string) error {
		nodes, dialled := brokerAddresses(run), clientAddresses(run)
		unreached := make([]*messages.Diagnosis_Finding, len(dialled))
		var trying sync.WaitGroup
		for i, address := range dialled {
			trying.Go(func() { unreached[i] = reach(run, address) })
		}
		diagnosis, err := cli.Ask[*messages.Diagnosis](run, &messages.Diagnose{})
		trying.Wait()
		if err != nil {
			return err
		}
		for i, address := range dialled {
			if slices.ContainsFunc(diagnosis.Findings, address.isUnreachableIn) {
				unreached[i] = nil // the name server has said so already
			}
		}
		unreached = slices.DeleteFunc(unreached, func(own *messages.Diagnosis_Finding) bool { return own == nil })
		d := diagnosisJSON{collect.Map(nodes, serverAddress.String), diagnosis.Groups, collect.Map(append(unreached, diagnosis.Findings...), findingRowOf),
			diagnosis.Omitted, len(diagnosis.Missing) == 0}
		err = cmp.Or(run.Present(d, d.write), cli.RequireComplete(diagnosis.Missing))
		if urgent := len(slices.DeleteFunc(d.Findings, func(f findingRow) bool { return !f.Urgent })); urgent > 0 && err == nil {
			return errors.New(display.Plural(urgent, "urgent finding"))
		}
		return err
	})
}

// clientAddress is an address that clients are given, and what to do if it does not lead to its broker.
type clientAddress struct {
	serverAddress
	fix string
}

// isUnreachableIn reports whether a finding says that this broker cannot be reached. Its subject may have a member's name in the middle.
func (s serverAddress) isUnreachableIn(f *messages.Diagnosis_Finding) bool {
	return f.Kind == messages.Diagnosis_Finding_UNREACHABLE && strings.HasPrefix(f.Subject, "broker "+s.name+" ") && strings.HasSuffix(f.Subject, " at "+s.address)
}

// clientAddresses lists each group's group address or, if it has none, those of its members.
func clientAddresses(run *cli.Run) (all []clientAddress) {
	for _, group := range run.Admin.Brokers {
		if group.GroupAddress != "" {
			all = append(all, clientAddress{serverAddress{group.Name, group.GroupAddress},
				"Have the load balancer at its groupAddress lead to the listenPort of every broker of that name, and of no other."})
			continue
		}
		for _, address := range collect.ValuesByKey(group.Addresses) {
			all = append(all, clientAddress{serverAddress{group.Name, address},
				"Set brokerIP1 to an address that clients can reach (behind Docker or NAT, the outer one), and open or publish its listenPort, under the same number or as advertisedPort."})
		}
	}
	return all
}

// nameIn returns the brokerName in a broker's settings.
func nameIn(settings *messages.Settings) string {
	for line := range strings.Lines(settings.Properties) {
		if name, found := strings.CutPrefix(line, "brokerName="); found {
			return strings.TrimSpace(name)
		}
	}
	return ""
}

// reach asks a broker a question from here, and returns a finding if it does not answer, or another does.
// Connecting would prove nothing: Docker takes a connection to a published port even if nothing listens behind it.
func reach(run *cli.Run, node clientAddress) *messages.Diagnosis_Finding {
	ctx, cancel := context.WithTimeoutCause(run.Cmd.Context(), reachTime, fmt.Errorf("no answer within %v", reachTime))
	defer cancel()
	settings, err := admin.AskBroker[*messages.Settings](ctx, run.Client, node.address, &messages.GetSettings{})
	if err == nil && nameIn(settings) != node.name {
		err = fmt.Errorf("the broker that answers there is %.130q", nameIn(settings))
	}
	if err == nil {
		return nil
	}
	return &messages.Diagnosis_Finding{Kind: messages.Diagnosis_Finding_UNREACHABLE, Urgent: true, Subject: "broker " + node.String(),
		Problem: "It gives this address to clients, and cannot be reached from here: " + err.Error() + ".",
		Fix:     node.fix}
}

func (d diagnosisJSON) write(r *display.Report) {
	for _, f := range d.Findings {
		r.Line("%s  %s (%s)", display.Either(f.Urgent, "URGENT ", "WARNING"), f.Subject, f.Kind)
		paragraph(r, "  ", f.Problem)
		paragraph(r, "  Fix: ", f.Fix)
		r.Gap()
	}
	if d.Omitted > 0 {
		r.Line("There are %d more findings.", d.Omitted)
	}
	paragraph(r, "", fmt.Sprintf("%sChecked %s and %s%s", display.OnlyIf(len(d.Findings) == 0 && d.Complete, "All is well. "), display.Plural(d.Groups, "consumer group"),
		display.Plural(len(d.Brokers), "broker"), display.Either(len(d.Brokers) > 0, ":", ".")))
	for _, broker := range d.Brokers {
		r.Line("  %s", broker)
	}
}

// paragraph wraps a text under its first word, and keeps what is in backquotes on one line, to be copied.
func paragraph(r *display.Report, lead, text string) {
	const width = 100
	var words []string
	for _, word := range strings.Split(text, " ") {
		if last := len(words) - 1; last >= 0 && strings.Count(words[last], "`") == 1 {
			words[last] += " " + word
		} else {
			words = append(words, word)
		}
	}
	line := lead + words[0]
	for _, word := range words[1:] {
		if len(line)+1+len(word) > width {
			r.Line("%s", line)
			line = strings.Repeat(" ", len(lead)) + word
		} else {
			line += " " + word
		}
	}
	r.Line("%s", line)
}
