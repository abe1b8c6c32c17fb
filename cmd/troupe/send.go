package main

import (
	"context"
	"errors"
	"fmt"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/troupemq/troupe/actors/client"
)

// maxLinesUnderWay bounds the lines that are sent and not yet acknowledged.
const maxLinesUnderWay = 256

func sendCommand() *cobra.Command {
	var (
		servers    nameServers
		message    client.Message
		properties []string
	)
	cmd := &cobra.Command{
		Use:   "send TOPIC [BODY]",
		Short: "Send a message, or one for each line of standard input",
		Long: `Send a message, and print where it is stored.

With no BODY, each line of standard input that is not blank is a message. Reading stops
at the first failure; later lines that were already on their way are still reported.

Messages with one order key go to one queue, and so are read in the order they were sent.`,
		Example: `  troupe send orders "order 42"
  troupe send orders '{"id":42}' --tag paid --key order-42 --property region=eu
  troupe send readings -- -5
  troupe send orders < orders.txt
  seq 1000 | troupe send orders --order-key ""`,
		Args: topicAnd(1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			message.Topic = args[0]
			if message.Properties, err = parseProperties(properties); err != nil {
				return err
			}
			mq, err := servers.dial(cmd)
			if err != nil {
				return err
			}
			defer mq.Close()
			signal.Ignore(syscall.SIGPIPE) // the input is sent whole even if nobody reads the receipts
			if len(args) == 1 {
				return sendLines(cmd, mq, message)
			}
			message.Body = []byte(args[1])
			receipt, err := mq.Send(cmd.Context(), message)
			if err == nil {
				fmt.Fprintln(cmd.OutOrStdout(), describeReceipt(message.Topic, receipt))
			}
			return err
		},
	}
	servers.addFlag(cmd)
	flags := cmd.Flags()
	flags.StringVar(&message.Tag, "tag", "", "the `tag` that consumers can filter by")
	flags.StringArrayVar(&message.Keys, "key", nil, "a `key` to look the message up by; may be repeated")
	flags.StringArrayVar(&properties, "property", nil, "a property as `NAME=VALUE`; may be repeated")
	flags.StringVar(&message.OrderKey, "order-key", "troupe", "the `key` that picks the queue; \"\" uses all queues in turn")
	return cmd
}

func parseProperties(pairs []string) (map[string]string, error) {
	properties := map[string]string{}
	for _, pair := range pairs {
		name, value, found := strings.Cut(pair, "=")
		if name = strings.TrimSpace(name); !found || name == "" {
			return nil, fmt.Errorf("--property %.60q is not NAME=VALUE", pair)
		}
		if _, repeated := properties[name]; repeated {
			return nil, fmt.Errorf("--property %.60q is given twice", name)
		}
		properties[name] = value
	}
	return properties, nil
}

func describeReceipt(topic string, r client.Receipt) string {
	return printable(fmt.Sprintf("stored %s in %s, queue %v, offset %d", r.ID, topic, r.Queue, r.Offset))
}

// sendLines reports the fate of every line that it has sent, in the order of the input.
func sendLines(cmd *cobra.Command, mq *client.Client, message client.Message) error {
	type sending struct {
		number int
		*client.Pending
	}
	var (
		underWay             []sending
		last, stored, failed int
		cutShort             error
	)
	stop := make(chan struct{})
	defer close(stop)
	lines := readLines(cmd.InOrStdin(), stop)
	for lines != nil || len(underWay) > 0 {
		next, interrupted, acknowledged := lines, cmd.Context().Done(), (<-chan struct{})(nil)
		if len(underWay) > 0 {
			acknowledged = underWay[0].Done()
		}
		// The first line goes alone: what is wrong with it is usually wrong with all.
		if len(underWay) == maxLinesUnderWay || len(underWay) > 0 && stored == 0 {
			next = nil
		}
		if lines == nil {
			interrupted = nil
		}
		select {
		case l, more := <-next:
			switch {
			case !more:
				lines = nil
			case l.err != nil:
				lines, cutShort = nil, fmt.Errorf("line %d cannot be read: %w", l.number, l.err)
			default:
				// A send outlasts Ctrl-C, so that its fate is known.
				message.Body, last = l.text, l.number
				underWay = append(underWay, sending{l.number, mq.SendAsync(context.WithoutCancel(cmd.Context()), message)})
			}
		case <-interrupted:
			lines, cutShort = nil, errors.New("interrupted")
		case <-acknowledged:
			oldest := underWay[0]
			underWay = underWay[1:]
			if receipt, err := oldest.Result(); err != nil {
				lines, failed = nil, failed+1
				note(cmd, "line %d: %s", oldest.number, reason(err))
			} else {
				stored++
				fmt.Fprintf(cmd.OutOrStdout(), "line %d: %s\n", oldest.number, describeReceipt(message.Topic, receipt))
			}
		}
	}
	outcome := fmt.Sprintf("%d stored, %d failed; nothing after line %d was sent", stored, failed, last)
	if last == 0 {
		outcome = "nothing was sent"
	}
	switch {
	case cutShort != nil:
		return fmt.Errorf("%w; %s", cutShort, outcome)
	case failed > 0:
		return errors.New(outcome)
	case stored == 0:
		note(cmd, "standard input has no lines, so nothing was sent")
	}
	return nil
}
