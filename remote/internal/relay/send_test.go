package relay

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/troupemq/troupe/messages"
)

func TestWhereTheNextAttemptAtASendGoes(t *testing.T) {
	unreached, uncertain := unavailable("no leader"), messages.Errorf(messages.Error_UNCERTAIN, "no answer")
	full := &messages.Error{Code: messages.Error_UNAVAILABLE, NotStored: true}
	const soon, late = messages.MasterWait - 1, messages.MasterWait
	for name, c := range map[string]struct {
		mayBeRetry bool
		refusal    *messages.Error
		after      time.Duration
		want       string
	}{
		"new and certainly not stored":      {false, unreached, 0, "b"},
		"perhaps stored":                    {false, uncertain, soon, "a"},
		"perhaps stored by an earlier call": {true, unreached, soon, "a"},
		"no master for too long":            {true, uncertain, late, "b"},
		"the master does not have it":       {true, full, 0, "b"},
		"the master is of release 1":        {true, &messages.Error{Text: noRelay}, 0, "b"},
	} {
		began := time.Now()
		known := &outages{byGroup: map[string]*outage{"a": {leaveAt: began.Add(messages.MasterWait)}}}
		choice := sendChoice{Targets: Targets{Groups: []string{"a", "b"}, MayBeRetry: c.mayBeRetry}, outages: known}
		assert.Equal(t, "a", choice.next(nil, began), name)
		assert.Equal(t, c.want, choice.next(c.refusal, began.Add(c.after)), name)
	}
}
