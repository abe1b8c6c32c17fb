package remoting

import (
	"bufio"
	"context"
	"crypto/hmac"
	"crypto/sha1"
	"encoding/base64"
	"io"
	"log/slog"
	"net"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/remote/internal/access"
	"github.com/troupemq/troupe/remote/internal/remoting/translate"
	"github.com/troupemq/troupe/remote/internal/wire"
)

// signedListing asks for the names of all topics, which any account may.
func signedListing(secret string) []byte {
	const listTopicNames = 206
	mac := hmac.New(sha1.New, []byte(secret))
	mac.Write([]byte("shop-app"))
	var b wire.Builder
	b.Begin(nil, wire.JSON, listTopicNames, 1, 0, "")
	b.Text("AccessKey", "shop-app")
	b.Text("Signature", base64.StdEncoding.EncodeToString(mac.Sum(nil)))
	return b.End(0)
}

func TestPipelinedGuessesAreSlowedOneByOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log, accounts := slog.New(slog.DiscardHandler), new(access.Accounts)
		require.NoError(t, accounts.Add("acl.yml", []byte("accounts: [{accessKey: shop-app, secretKey: the-right-one}]")))
		guard := &access.Guard{Log: log}
		guard.Use(accounts)
		system := actor.NewActorSystem(actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger { return log }))
		defer system.Shutdown()
		target := system.Root.Spawn(actor.PropsFromFunc(func(ctx actor.Context) {
			if _, ok := ctx.Message().(*messages.ListTopicNames); ok {
				ctx.RequestWithCustomSender(ctx.Sender(), new(messages.TopicNames), ctx.Sender())
			}
		}))
		spawn := func(name string, producer actor.Producer) *actor.PID {
			return system.Root.SpawnPrefix(actor.PropsFromProducer(producer), name)
		}
		near, far := net.Pipe()
		defer near.Close()
		go New(Config{System: system, Spawn: spawn, Target: target, Codes: translate.RegistryCodes, Guard: guard, Limits: DefaultLimits(), Log: log}).
			Serve(context.Background(), context.Background(), far, nil, false)
		in := bufio.NewReader(near)
		// pipeline sends frames at once, and reads the codes of as many replies as come.
		pipeline := func(frames ...[]byte) (codes []int32) {
			go func() { _, _ = near.Write(slices.Concat(frames...)) }() // the gateway may close first
			for range frames {
				head, err := in.Peek(8)
				if err != nil {
					break
				}
				size, _ := wire.Size(head)
				data := make([]byte, size)
				_, err = io.ReadFull(in, data)
				require.NoError(t, err)
				var reply wire.Frame
				_, err = reply.Parse(data)
				require.NoError(t, err)
				codes = append(codes, reply.Code)
			}
			return codes
		}

		const denied = 16
		right, wrong, start := signedListing("the-right-one"), signedListing("a-wrong-one"), time.Now()
		assert.Equal(t, []int32{0, 0}, pipeline(right, right))
		assert.Zero(t, time.Since(start))
		assert.Equal(t, []int32{denied, denied, denied, denied, 0}, pipeline(wrong, wrong, wrong, wrong, right))
		assert.Equal(t, 2*time.Second, time.Since(start))
		assert.Len(t, pipeline(slices.Repeat([][]byte{wrong}, 2*maxSlowedFrames)...), maxSlowedFrames)
	})
}
