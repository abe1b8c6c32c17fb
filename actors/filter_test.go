package actors_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
)

func sqlFilters(on, onRetries bool) func(*testNode) {
	return func(r *testNode) { r.settings.PropertyFilter, r.settings.FilterRetries = on, onRetries }
}

func sqlOn(name, expression string) *messages.Subscription {
	return &messages.Subscription{Topic: name, Language: messages.Subscription_SQL92, Expression: expression}
}

// sendAmounts sends messages whose body is also their property "amount".
func (r *testNode) sendAmounts(to string, amounts ...string) {
	r.Helper()
	for _, amount := range amounts {
		properties := messages.Properties(nil).Append("amount", amount).Append(messages.PropertyRetryTopic, topic)
		r.begin(&messages.Send{Records: messages.AppendRecord(nil, &messages.Fields{Topic: to, Body: []byte(amount), Properties: properties}), Batches: []uint32{1}}).stored()
	}
}

func TestSQLChoosesWhatAPullGetsAndWhatWakesIt(t *testing.T) {
	run(t, func(r *testNode) {
		r.sendAmounts(topic, "5", "50", "many", "500")
		pull := newPull(0, 0)
		pull.Subscription = sqlOn(topic, "amount > 10")
		require.Equal(r, []string{"50", "500"}, r.bodies(result[*messages.Pulled](r.begin(pull))))

		held := r.joinGroup("one", false, sqlOn(topic, "amount < 10")).ask(&messages.Pull{Group: group, Topic: topic, Offset: 4, HoldMs: time.Minute.Milliseconds()})
		require.False(r, held.answered())
		r.sendAmounts(topic, "70")
		require.False(r, held.answered())
		r.sendAmounts(topic, "7")
		require.Equal(r, []string{"7"}, r.bodies(result[*messages.Pulled](held)))
	}, sqlFilters(true, false))
}

func TestAWrongOrDisabledSQLFilterIsRefusedWhereverItComes(t *testing.T) {
	for _, c := range []struct {
		on                 bool
		expression, reason string
		code               messages.Error_Code
	}{
		{true, "amount > 10 20", "at character 13", messages.Error_BAD_FILTER},
		{false, "amount > 10", "enablePropertyFilter", messages.Error_NOT_SUPPORTED},
	} {
		run(t, func(r *testNode) {
			subscription := sqlOn(topic, c.expression)
			member := r.joinGroup("one", false, subscription)
			require.Contains(r, member.ask(&messages.Pull{Group: group, Topic: topic}).refused(c.code), c.reason)
			require.Contains(r, r.begin(&messages.Pull{Group: group, Topic: topic, Subscription: subscription}).refused(c.code), c.reason)
			require.Contains(r, r.begin(&messages.CheckSubscription{Subscription: subscription}).refused(c.code), c.reason)
		}, sqlFilters(c.on, false))
	}
}

func TestRetriesAreFilteredOnlyIfTheSettingsSaySo(t *testing.T) {
	retries := messages.RetryTopic(group)
	for filtered, want := range map[bool][]string{false: {"5", "50"}, true: {"50"}} {
		run(t, func(r *testNode) {
			member := r.joinGroup("one", false, sqlOn(topic, "amount > 10"), &messages.Subscription{Topic: retries, Expression: "*"})
			r.sendAmounts(retries, "5", "50")
			for _, inPull := range []*messages.Subscription{nil, sqlOn(retries, "amount > 10")} {
				pulled := member.ask(&messages.Pull{Group: group, Topic: retries, MaxMessages: 10, Subscription: inPull})
				require.Equal(r, want, r.bodies(result[*messages.Pulled](pulled)))
			}
		}, sqlFilters(true, filtered))
	}
}
