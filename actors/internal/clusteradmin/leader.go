package clusteradmin

import "github.com/troupemq/troupe/messages"

// moveLeader has a voting group's leader hand over. A member that no longer leads passes the request on.
func (j *job) moveLeader(msg *messages.MoveLeader) (*messages.Done, error) {
	b := j.named(msg.BrokerName)
	if b == nil {
		return nil, j.notInRoutes(msg.BrokerName)
	}
	done, refusal := ask[*messages.Done](j, b, &messages.TransferLeader{Name: msg.Member})
	if refusal != nil {
		return nil, refusal
	}
	return done, nil
}
