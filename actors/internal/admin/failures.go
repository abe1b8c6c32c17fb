package admin

import (
	"net/netip"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
	"github.com/troupemq/troupe/storage"
)

// A list of retries ends once it has read so much of the log, or has so much itself.
const (
	maxRetryReadBytes = 256 << 20
	maxRetryListBytes = 4 << 20
)

// failures counts waiting retries and dead letters. The ledger has both, and each queue says which of its letters have expired.
func (j *job) failures(msg *messages.GetFailures) {
	if msg.WithQueues && msg.Group == "" {
		j.finish(messages.Errorf(messages.Error_BAD_REQUEST, "name the group whose dead letters to describe"))
		return
	}
	type deadQueue struct {
		*messages.Failures_DeadQueue
		group *messages.Failures_Group
	}
	askActor(j, j.reput, &local.GetFailedGroups{Group: msg.Group}, func(failed *local.FailedGroups) {
		answer := new(messages.Failures)
		var queues []deadQueue
		for _, found := range failed.Groups {
			group := &messages.Failures_Group{Name: found.Name, RetriesWaiting: found.RetriesWaiting}
			answer.Groups = append(answer.Groups, group)
			if msg.WithQueues {
				group.DeadQueues = found.DeadQueues
			}
			for _, queue := range found.DeadQueues {
				queues = append(queues, deadQueue{queue, group})
			}
		}
		each(len(queues), func(i int, done func()) {
			queue := queues[i]
			ask(j, &messages.GetQueue{Topic: messages.DeadLetterTopic(queue.group.Name), QueueId: queue.QueueId}, func(state *messages.QueueState) {
				queue.group.DeadLetters += queue.SetState(state)
				done()
			})
		}, func() { j.finish(answer) })
	})
}

// waitingRetries lists a group's retries that are not due. It reads them outside the actor.
func (j *job) waitingRetries(msg *messages.GetWaitingRetries) {
	if refusal := messages.CheckGroupName(msg.Group); refusal != nil {
		j.finish(refusal)
		return
	}
	askActor(j, j.reput, &local.GetFailedGroups{Group: msg.Group, MaxRetries: uint32(max(msg.MaxRetries, 0))}, func(failed *local.FailedGroups) {
		list := new(messages.WaitingRetries)
		if len(failed.Groups) == 0 {
			j.finish(list)
			return
		}
		group, store, settings := failed.Groups[0], j.view.Opened().Reader, j.view.Settings()
		list.Waiting = group.RetriesWaiting
		j.ctx.Go(func() (err error) {
			list.Next, err = readRetries(store, settings.Host(), group.Retries)
			return err
		}, func(err error) {
			if err != nil {
				j.finish(messages.Errorf(messages.Error_UNAVAILABLE, "cannot read the retries of group %s: %v", msg.Group, err))
				return
			}
			j.finish(list)
		})
	})
}

// readRetries reads some timers, and passes over those that are lost.
func readRetries(store *storage.Reader, host netip.AddrPort, timers []*messages.Timer) (retries []*messages.WaitingRetries_Retry, _ error) {
	readBytes, listBytes := 0, 0
	for _, timer := range timers {
		if readBytes >= maxRetryReadBytes || listBytes >= maxRetryListBytes {
			break
		}
		pending, err := store.Pending(timer.Handle, timer.LogOffset)
		if err != nil {
			return nil, err
		}
		if len(pending.Record) == 0 {
			continue
		}
		record := messages.Record(pending.Record).WithoutBody().AppendServed(nil, store.MessageID(timer.LogOffset), host)
		retries = append(retries, &messages.WaitingRetries_Retry{DueMs: timer.DueMs, Record: record})
		readBytes, listBytes = readBytes+len(pending.Record), listBytes+len(record)
	}
	return retries, nil
}
