package grpcapi

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	v2 "github.com/apache/rocketmq-clients/golang/v5/protocol/v2"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/collect"
	"github.com/troupemq/troupe/remote/internal/grpcport"
	"github.com/troupemq/troupe/remote/internal/relay"
)

const (
	maxSettingsBytes = 1 << 20
	// settingsTimeout outlasts a failover. To guess a group's configuration instead could break its order.
	settingsTimeout = 30 * time.Second
	// maxListedSteps bounds the list that an exponential policy is written out as.
	maxListedSteps = 64
)

// sendRetries is how a producer repeats a send that failed.
var sendRetries = &messages.RetryPolicy_Exponential{InitialMs: 10, MaxMs: 1000, Multiplier: 2}

const sendAttempts = 3

// answerSettings notes a client's topics, and returns its Settings completed, or else only a status.
func (c call) answerSettings(ctx context.Context, settings *v2.Settings) *v2.TelemetryCommand {
	ctx, cancel := context.WithTimeout(ctx, settingsTimeout)
	defer cancel()
	if status := c.completeSettings(ctx, settings); status != nil {
		return &v2.TelemetryCommand{Status: status}
	}
	c.announce(ctx)
	settings.Metric = &v2.Metric{On: false}
	return &v2.TelemetryCommand{Status: statusOK, Command: &v2.TelemetryCommand_Settings{Settings: settings}}
}

func (c call) completeSettings(ctx context.Context, settings *v2.Settings) *v2.Status {
	if status := checkClientType(settings.GetClientType()); status != nil {
		return status
	}
	switch size := proto.Size(settings); {
	case size > maxSettingsBytes:
		return failure(v2.Code_PAYLOAD_TOO_LARGE, "the Settings have %d bytes; the limit is %d", size, maxSettingsBytes)
	case settings.GetPublishing() != nil:
		return c.completeProducer(ctx, settings)
	case settings.GetSubscription() != nil:
		return c.completeConsumer(ctx, settings)
	}
	return failure(v2.Code_UNRECOGNIZED_CLIENT_TYPE, "the Settings are neither a producer's nor a consumer's")
}

// completeProducer adds to the producer's topics, since those that it has sent transactions to may not be listed.
func (c call) completeProducer(ctx context.Context, settings *v2.Settings) *v2.Status {
	publishing := settings.GetPublishing()
	for _, topic := range publishing.Topics {
		if status := checkTopic(topic.GetName()); status != nil {
			return status
		}
		if status := c.mayPublish(topic.Name); status != nil {
			return status
		}
		if status := c.client.membership.add(interest{topic: topic.Name}, filter{}); status != nil {
			return status
		}
	}
	publishing.MaxBodySize = int32(c.maxBodyBytes)
	publishing.ValidateMessageType = true
	settings.BackoffPolicy = exponentialBackoff(sendRetries, backoffUnit(ctx))
	settings.BackoffPolicy.MaxAttempts = sendAttempts
	return nil
}

func (c call) completeConsumer(ctx context.Context, settings *v2.Settings) *v2.Status {
	subscription := settings.GetSubscription()
	name := subscription.Group.GetName()
	if status := c.checkOwnGroup(name); status != nil {
		return status
	}
	interests := map[interest]filter{}
	for _, entry := range subscription.Subscriptions {
		topic := entry.GetTopic().GetName()
		f, badFilter := filterOf(entry.GetExpression())
		if status := cmp.Or(c.checkReader(name, topic), badFilter); status != nil {
			return status
		}
		interests[interest{name, topic}] = f
	}
	group, policy, status := c.groupConfig(ctx, name, c.brokersOf(ctx, slices.Collect(maps.Keys(interests))))
	if status != nil {
		return status
	}
	if status := c.client.membership.subscribe(interests, subscription.LongPollingTimeout.AsDuration()); status != nil {
		return status
	}
	subscription.Fifo = &group.Ordered
	subscription.ReceiveBatchSize = new(int32(maxReceiveMessages))
	subscription.LongPollingTimeout = durationpb.New(maxPoll)
	settings.BackoffPolicy = backoffFor(c.client.language, policy, backoffUnit(ctx))
	settings.BackoffPolicy.MaxAttempts = min(max(group.MaxRetries, 0), math.MaxInt32-1) + 1
	return nil
}

// groupConfig asks one of some brokers, or with none this node's own, how a group is set.
func (c call) groupConfig(ctx context.Context, name string, brokers []string) (*messages.Group, *messages.RetryPolicy, *v2.Status) {
	if len(brokers) == 0 {
		brokers = []string{c.relay.BrokerName()}
	}
	groups, refusal := relay.AskAny[*messages.Groups](ctx, c.client.session, c.caller, brokers, &messages.GetGroups{Name: &name})
	if refusal != nil && refusal.Code != messages.Error_NO_GROUP {
		return nil, nil, refused(refusal)
	}
	if len(groups.GetGroups()) == 0 {
		return messages.DefaultGroup(name), messages.DefaultRetryPolicy(), nil
	}
	return groups.Groups[0], groups.RetryPolicyOf(name), nil
}

// backoffUnit is what a millisecond is written as. Node's client 1.0 reads the seconds of a backoff as milliseconds.
func backoffUnit(ctx context.Context) time.Duration {
	if languageOf(ctx) == languageNode && strings.HasPrefix(grpcport.OriginOf(ctx).Header(headerClientVersion), "1.0.") {
		return time.Second
	}
	return time.Millisecond
}

// backoffFor writes a retry policy in a form that the client reads. Python reads only a list, in whole seconds.
// Node reads only an exponential one, and without it spends all attempts at once.
func backoffFor(client language, policy *messages.RetryPolicy, unit time.Duration) *v2.RetryPolicy {
	switch {
	case client == languagePython:
		wholeSeconds := func(ms int64) int64 { return (ms + 999) / 1000 * 1000 }
		return listedBackoff(collect.Map(stepsOf(policy), wholeSeconds))
	case policy.Exponential != nil:
		return exponentialBackoff(policy.Exponential, unit)
	case client == languageNode:
		return exponentialBackoff(nearestExponential(policy.StepsMs), unit)
	}
	return listedBackoff(policy.StepsMs)
}

func listedBackoff(stepsMS []int64) *v2.RetryPolicy {
	next := collect.Map(stepsMS, func(ms int64) *durationpb.Duration { return backoffStep(ms, time.Millisecond) })
	return &v2.RetryPolicy{Strategy: &v2.RetryPolicy_CustomizedBackoff{CustomizedBackoff: &v2.CustomizedBackoff{Next: next}}}
}

func exponentialBackoff(policy *messages.RetryPolicy_Exponential, unit time.Duration) *v2.RetryPolicy {
	return &v2.RetryPolicy{Strategy: &v2.RetryPolicy_ExponentialBackoff{ExponentialBackoff: &v2.ExponentialBackoff{
		Initial:    backoffStep(policy.InitialMs, unit),
		Max:        backoffStep(policy.MaxMs, unit),
		Multiplier: float32(policy.Multiplier),
	}}}
}

// backoffStep caps a step at the longest invisible time. A push consumer that is refused a longer one asks again for ever.
func backoffStep(ms int64, unit time.Duration) *durationpb.Duration {
	return durationpb.New(time.Duration(min(ms, maxInvisible.Milliseconds())) * unit)
}

// stepsOf lists a policy's delays. The last holds for all later attempts.
func stepsOf(policy *messages.RetryPolicy) []int64 {
	exponential := policy.Exponential
	if exponential == nil {
		return policy.StepsMs
	}
	var steps []int64
	step := float64(exponential.InitialMs)
	for step < float64(exponential.MaxMs) && len(steps) < maxListedSteps {
		steps = append(steps, int64(step))
		step *= float64(exponential.Multiplier)
	}
	return append(steps, int64(min(step, float64(exponential.MaxMs))))
}

// nearestExponential goes from a list's first step to its longest in about as many attempts as the list has.
func nearestExponential(stepsMS []int64) *messages.RetryPolicy_Exponential {
	first, longest := max(stepsMS[0], 1), slices.Max(stepsMS)
	growth := math.Pow(float64(longest)/float64(first), 1/float64(max(len(stepsMS)-1, 1)))
	return &messages.RetryPolicy_Exponential{InitialMs: first, MaxMs: longest, Multiplier: max(int64(math.Round(growth)), 2)}
}
