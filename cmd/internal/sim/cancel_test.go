package sim_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
)

func TestACancellationOutlastsItsLeader(t *testing.T) {
	t.Parallel()
	for name, beforeDue := range map[string]time.Duration{"while it waits as a timer": 3 * time.Second, "once it is in the ledger": 500 * time.Millisecond} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 1, func(s *scenario) {
				s.ok(s.StartGroup(3))
				s.ok(s.AwaitInSync())
				old, due := s.leader(), time.Now().Add(5*time.Second)
				ask[*messages.Done](s, old, &messages.PutTopic{Topic: &messages.Topic{Name: "reminders", ReadQueues: 1, WriteQueues: 1, Perm: messages.PermRead | messages.PermWrite}})
				timer := func(property, id string) {
					properties := messages.Properties(nil).Append(messages.PropertyDeliverMS, strconv.FormatInt(due.UnixMilli(), 10)).Append(property, id)
					record := messages.AppendRecord(nil, &messages.Fields{Topic: "reminders", Body: []byte(id), Properties: properties})
					require.Empty(s, ask[*messages.Sent](s, old, &messages.Send{Records: record, Batches: []uint32{1}}).Refusals)
				}
				timer(messages.PropertyUniqueID, "cancelled")
				timer(messages.PropertyUniqueID, "kept")
				timer(messages.PropertyCancels, "cancelled")

				time.Sleep(time.Until(due) - beforeDue)
				old.Kill()
				time.Sleep(beforeDue + 5*time.Second)
				pulled := ask[*messages.Pulled](s, s.leader(), &messages.Pull{Group: "billing", Topic: "reminders", MaxMessages: 10, Subscription: &messages.Subscription{Topic: "reminders"}})
				only, rest, err := messages.CutRecord(pulled.Records)
				s.ok(err)
				require.Equal(s, "kept", string(only.Body()))
				require.Empty(s, rest)
			})
		})
	}
}
