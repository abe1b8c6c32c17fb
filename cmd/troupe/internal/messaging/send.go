// Package messaging has the commands send and consume.
package messaging

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/troupemq/troupe/actors/client"
	"github.com/troupemq/troupe/cmd/troupe/internal/cli"
	"github.com/troupemq/troupe/cmd/troupe/internal/display"
)

// maxLinesUnderWay bounds the lines that are sent and not yet acknowledged.
const maxLinesUnderWay = 256

func SendCommand() *cobra.Command {
	var message client.Message
	var properties []string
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
		Args: cli.TopicAnd(1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			message.Topic = args[0]
			message.Properties, err = parseProperties(properties)
			if err != nil {
				return err
			}
			mq, err := cli.Dial(cmd)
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
	cli.AddConnectionFlags(cmd)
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
		name = strings.TrimSpace(name)
		if !found || name == "" {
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
	return display.Printable(fmt.Sprintf("stored %s in %s, queue %v, offset %d", r.ID, topic, r.Queue, r.Offset))
}

// sendLines reports the fate of every line that it has sent, in the order of the input.
func sendLines(cmd *cobra.Command, mq *client.Client, message client.Message) error {
	type sending struct {
		number int
		*client.Pending
	}
	var underWay []sending
	var last, stored, failed int
	var cutShort error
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
				display.Note(cmd, "line %d: %s", oldest.number, display.ErrorText(err))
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
		display.Note(cmd, "standard input has no lines, so nothing was sent")
	}
	return nil
}

// maxLineBytes is far above a broker's usual limit on a body, so that it is the broker that refuses.
const maxLineBytes = 64 << 20

// line is a line of input that is not blank, or the reason why it could not be read.
type line struct {
	number int
	text   []byte
	err    error
}

// readLines delivers lines as they come, until the input ends or stop is closed.
func readLines(input io.Reader, stop <-chan struct{}) <-chan line {
	lines := make(chan line)
	deliver := func(l line) bool {
		select {
		case lines <- l:
			return true
		case <-stop:
			return false
		}
	}
	go func() {
		defer close(lines)
		scanner := bufio.NewScanner(withoutBOM(input))
		scanner.Buffer(nil, maxLineBytes)
		number := 1
		for ; scanner.Scan(); number++ {
			if len(bytes.TrimSpace(scanner.Bytes())) > 0 && !deliver(line{number: number, text: bytes.Clone(scanner.Bytes())}) {
				return
			}
		}
		if err := scanner.Err(); errors.Is(err, bufio.ErrTooLong) {
			deliver(line{number: number, err: fmt.Errorf("it is longer than %d MiB", maxLineBytes>>20)})
		} else if err != nil {
			deliver(line{number: number, err: err})
		}
	}()
	return lines
}

func withoutBOM(input io.Reader) io.Reader {
	buffered := bufio.NewReader(input)
	// The decoder waits for three bytes, which would hold back a typed line of one letter.
	if first, err := buffered.Peek(1); err == nil && first[0] < 0xEF {
		return buffered
	} else if errors.Is(err, io.EOF) {
		return bytes.NewReader(nil) // a terminal gives its end only once
	}
	return transform.NewReader(buffered, unicode.BOMOverride(transform.Nop))
}
