package link

import (
	"fmt"
	"testing"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupemq/troupe/messages"
)

// BenchmarkSend sends batches of 1 KiB messages over loopback to an actor that only answers.
func BenchmarkSend(b *testing.B) {
	for _, c := range []struct{ batch, inFlight int }{{1, 1}, {1, 256}, {128, 16}, {1024, 4}} {
		b.Run(fmt.Sprintf("batch=%d/inFlight=%d", c.batch, c.inFlight), func(b *testing.B) {
			p := newPair(b)
			node := p.broker.hub
			p.server.Store(node.NewServer(brokerTargets(node.system.Root.Spawn(actor.PropsFromFunc(func(ctx actor.Context) {
				if _, ok := ctx.Message().(*messages.Send); ok {
					ctx.Respond(&messages.Sent{})
				}
			}))), nil))
			send := &messages.Send{}
			for range c.batch {
				send.Records = messages.AppendRecord(send.Records, &messages.Fields{Topic: "t", Body: make([]byte, 1024)})
			}
			b.SetBytes(int64(len(send.Records)))
			b.ReportAllocs()
			b.ResetTimer()
			for i := range b.N + c.inFlight {
				if i >= c.inFlight {
					if refusal, ok := (<-p.client.inbox).message.(*messages.Error); ok {
						b.Fatal(refusal)
					}
				}
				if i < b.N {
					p.client.ask(p.remote, uint32(i), send)
				}
			}
			b.ReportMetric(float64(b.N*c.batch)/b.Elapsed().Seconds(), "messages/s")
		})
	}
}
