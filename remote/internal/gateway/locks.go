package gateway

import "github.com/troupemq/troupe/messages"

// lockJSON is LockBatchRequestBody and UnlockBatchRequestBody.
type lockJSON struct {
	Group    string      `json:"consumerGroup"`
	ClientID string      `json:"clientId"`
	Queues   []queueJSON `json:"mqSet"`
}

func lockQueues(r *request) *messages.LockQueues {
	var body lockJSON
	r.json(r.Body, &body)
	if body.Group == "" {
		r.failField("consumerGroup", nil, "")
	}
	if body.ClientID == "" {
		r.failField("clientId", nil, "")
	}
	lock := &messages.LockQueues{Group: body.Group, ClientId: body.ClientID}
	for _, queue := range body.Queues {
		lock.Queues = append(lock.Queues, queue.message())
	}
	return lock
}

func lockedReply(_ *call, locked *messages.Locked) reply {
	granted := make([]queueJSON, len(locked.Queues))
	for i, queue := range locked.Queues {
		granted[i] = queueToJSON(queue)
	}
	return withJSON(object{}.With("lockOKMQSet", granted))
}

func unlockQueues(r *request) *messages.UnlockQueues {
	lock := lockQueues(r)
	return &messages.UnlockQueues{Group: lock.Group, ClientId: lock.ClientId, Queues: lock.Queues}
}
