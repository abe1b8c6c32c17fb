//go:build deploy

package deploy

import (
	"context"
	"encoding/json"
	"errors"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/client"
	"github.com/troupemq/troupe/cmd/internal/process"
	"github.com/troupemq/troupe/cmd/internal/rmqclient"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

func TestRetriesAndDeadLettersCountRightThroughAnUpgrade(t *testing.T) {
	t.Parallel()
	data := t.TempDir()
	var nameServer, broker *process.Server
	var program string
	start := func(nameServerProgram, brokerProgram string) {
		if broker != nil {
			require.NoError(t, errors.Join(broker.Stop(), nameServer.Stop()))
		}
		program, nameServer = nameServerProgram, Must(process.TroupeNameServer(nameServerProgram, t.TempDir()))(t)
		broker = Must(process.TroupeBroker(brokerProgram, data, nameServer.NameServer, "messageDelayLevel=1h"))(t)
		for _, server := range []*process.Server{nameServer, broker} {
			KillAfter(t, server)
			require.NoError(t, server.Start())
		}
	}
	try := func(words string) (string, error) {
		return output(exec.Command(program, append(strings.Fields(words), "-n", nameServer.NameServer)...))
	}
	troupe := func(words string) string { return Must(try(words))(t) }
	awaitGroup := func(fields ...string) {
		eventually(t, func(c *assert.CollectT) {
			shown := Must(try("group show billing --json"))(c)
			for _, field := range fields {
				assert.Contains(c, shown, field+",")
			}
		})
	}

	start(release1(), release1())
	eventually(t, func(c *assert.CollectT) { Must(try("topic create orders --queues 1"))(c) })
	Put(t, Dial(t, broker.Broker), rmqclient.Queue{Topic: "orders"}, append(Numbered("dead", 10), "retried", "retried")...)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	mq, ended := DialSDK(t, nameServer.NameServer), make(chan error, 1)
	go func() {
		ended <- mq.Consume(ctx, "billing", "orders", func(_ context.Context, d *client.Delivery) error {
			if string(d.Body) == "retried" {
				return errors.New("busy")
			}
			return client.ErrGiveUp
		}, client.FromFirst())
	}()
	awaitGroup(`"deadLetters":10`, `"lag":0`)
	stop()
	require.NoError(t, <-ended)
	var ids []string // the newest first
	for line := range strings.Lines(troupe("dlq list billing --json")) {
		var letter struct{ ID string }
		require.NoError(t, json.Unmarshal([]byte(line), &letter))
		ids = append(ids, letter.ID)
	}
	troupe("dlq redrive --yes billing " + ids[9] + " " + ids[4])

	step(t, "upgrading the name server")
	start(thisRelease(), release1())
	awaitGroup(`"deadLetters":8`, `"retriesWaiting":2`)
	assert.Contains(t, troupe("dlq redrive --yes billing "+ids[4]+" "+ids[1]), "Redrove 1 dead letter to group billing.")
	awaitGroup(`"deadLetters":7`)
	_, err := try("group update billing --retry-delays 1s")
	require.ErrorContains(t, err, "keeps no retry delays")

	step(t, "upgrading the broker")
	start(thisRelease(), thisRelease())
	awaitGroup(`"deadLetters":7`, `"retriesWaiting":2`)
	assert.Contains(t, troupe("dlq redrive --yes billing"), "Redrove 7 dead letters to group billing.")
	awaitGroup(`"deadLetters":0`, `"retries":10`)
}
