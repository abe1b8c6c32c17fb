package cli

import (
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

func TestSendThenConsumeShowsTheMessagesInOrder(t *testing.T) {
	Parallel(t)
	topic, bodies := Unique("topic"), Numbered("line", 2000)
	assert.Regexp(t, `^stored [0-9A-F]+ in `+topic+`, queue \S+/\d, offset 0$`, troupe(t, "send", topic, "order 42").Succeeds(t)[0])
	receipts := troupe(t, "send", topic).Reading(strings.Join(bodies, "\n")).Succeeds(t)
	require.Len(t, receipts, len(bodies))
	assert.Regexp(t, `^line 2000: stored .* offset 2000$`, receipts[1999])
	for range 2 { // looking commits nothing
		assert.Equal(t, append([]string{"order 42"}, bodies...), troupe(t, "consume", topic, "--count=2001").Succeeds(t))
	}
}

func TestSendTakesFilesAsTheyAreSaved(t *testing.T) {
	Parallel(t)
	long := strings.Repeat("x", 1<<20)
	for input, want := range map[string][]string{
		"\ufeffone\r\n\r\n \t\r\n two \r\n" + long + "\nlast": {"one", " two ", long, "last"},
		"\xff\xfea\x00\r\x00\n\x00b\x00":                      {"a", "b"},
	} {
		queue := NewQueue(t, SharedServer)
		require.Len(t, troupe(t, "send", queue.Topic).Reading(input).Succeeds(t), len(want))
		broker := Dial(t, SharedServer.Broker)
		Must(broker.AwaitMaxOffset(queue, int64(len(want)), Timeout))(t)
		assert.Equal(t, want, BodiesOf(Must(broker.ReadAll(queue))(t)))
	}
}

func TestSendWithNoOrderKeyUsesEveryQueue(t *testing.T) {
	Parallel(t)
	receipts := troupe(t, "send", NewTopic(t, SharedServer, 4), "--order-key=").Reading("a\nb\nc\nd\n").Succeeds(t)
	for id := range 4 {
		assert.Contains(t, strings.Join(receipts, "\n"), fmt.Sprintf("/%d, offset 0", id))
	}
}

func TestSendNamesTheLineThatWasRefused(t *testing.T) {
	Parallel(t)
	server := StartTroupe(t, "maxMessageSize=4096")
	send := NewCommand(t, server.NameServer, "send", "orders").Reading("small\n\n" + strings.Repeat("x", 5000))
	assert.Regexp(t, `^troupe: line 3: .*was not stored\)\ntroupe: 1 stored, 1 failed; nothing after line 3 was sent\n$`, send.Fails(t))
	assert.Len(t, send.Lines(t), 1)
}

func TestSendSaysWhenItsInputCannotBeRead(t *testing.T) {
	Parallel(t)
	folder := Must(os.Open(t.TempDir()))(t)
	defer folder.Close()
	send := troupe(t, "send", Unique("topic"))
	send.Stdin = folder
	assert.Regexp(t, `^troupe: line 1 cannot be read: .*; nothing was sent\n$`, send.Fails(t))
}

func TestSendSaysWhenALineMayHaveBeenStored(t *testing.T) {
	Parallel(t)
	server := StartTroupe(t)
	send := NewCommand(t, server.NameServer, "send", "orders")
	keyboard := send.Typing(t)
	Must(io.WriteString(keyboard, "a\n"))(t)
	Eventually(t, func(t *assert.CollectT) { assert.Len(t, send.Lines(t), 1) })
	require.NoError(t, server.WhileFrozen(func() {
		Must(io.WriteString(keyboard, "b\n"))(t)
		require.EqualError(t, send.Wait(), "exit status 1")
	}))
	assert.Regexp(t, `line 2: .*may have been stored`, send.ErrorOutput(t))
}

func TestInterruptedSendSaysHowFarItGot(t *testing.T) {
	Parallel(t)
	send := troupe(t, "send", NewTopic(t, SharedServer, 1))
	Must(io.WriteString(send.Typing(t), "a\nb\n"))(t)
	Eventually(t, func(t *assert.CollectT) { assert.Len(t, send.Lines(t), 2) })
	require.NoError(t, send.Process.Signal(os.Interrupt))
	require.EqualError(t, send.Wait(), "exit status 1")
	assert.Equal(t, "troupe: interrupted; 2 stored, 0 failed; nothing after line 2 was sent\n", send.ErrorOutput(t))
}

func TestCommandsWithNoServerSayHowToStartOne(t *testing.T) {
	Parallel(t)
	address := NewTroupe(t, t.TempDir()).NameServer // reserved, and never started
	for _, name := range []string{"send", "consume"} {
		assert.Regexp(t, `^troupe: no server at `+address+`: start one with "troupe start".*\n$`, NewCommand(t, address, name, "orders").Fails(t))
	}
}

func TestCommandsNameWhatIsWrongWithTheirArguments(t *testing.T) {
	Parallel(t)
	for args, want := range map[string]string{
		"send":                                   "no topic is given",
		"send t order 42":                        "needs quotes",
		"send a/b x":                             "a/b",
		"send t x --property region":             "NAME=VALUE",
		"send t x --property a=1 --property a=2": "given twice",
		"send t x --property TAGS=a":             "reserved",
		"consume a/b":                            "a/b",
		"consume t --group a/b":                  "a/b",
		"consume t --group=":                     "--group is empty",
		"consume t --count 0":                    "at least 1",
		"consume t --from soon":                  "2026-01-05 14:00",
		"consume t --sql":                        "needs a --filter",
	} {
		complaint := troupe(t, strings.Fields(args)...).Fails(t)
		assert.Contains(t, complaint, want, args)
		assert.Equal(t, 1, strings.Count(complaint, "troupe:"), complaint)
	}
}
