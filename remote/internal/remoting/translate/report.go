package translate

import (
	"bytes"
	"encoding/json"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/collect"
	"github.com/troupemq/troupe/remote/internal/wire"
)

// reportJSON is ConsumerRunningInfo.
type reportJSON struct {
	Settings      map[string]json.RawMessage `json:"properties"`
	Notes         map[string]string          `json:"userConsumerInfo"`
	Subscriptions []subscriptionJSON         `json:"subscriptionSet"`
	Queues        map[queueKey]heldQueueJSON `json:"mqTable"`
	Topics        map[string]topicRatesJSON  `json:"statusTable"`
	Stacks        string                     `json:"jstack"`
}

// heldQueueJSON is ProcessQueueInfo.
type heldQueueJSON struct {
	Cached         int64 `json:"cachedMsgCount"`
	CachedMax      int64 `json:"cachedMsgMaxOffset"`
	CachedMin      int64 `json:"cachedMsgMinOffset"`
	CachedMiB      int64 `json:"cachedMsgSizeInMiB"`
	Committed      int64 `json:"commitOffset"`
	Dropped        bool  `json:"droped"`
	DroppedInGo    bool  `json:"dropped,omitempty"`
	ConsumedMS     int64 `json:"lastConsumeTimestamp"`
	LockedMS       int64 `json:"lastLockTimestamp"`
	PulledMS       int64 `json:"lastPullTimestamp"`
	Locked         bool  `json:"locked"`
	Handling       int64 `json:"transactionMsgCount"`
	HandlingMax    int64 `json:"transactionMsgMaxOffset"`
	HandlingMin    int64 `json:"transactionMsgMinOffset"`
	UnlockAttempts int64 `json:"tryUnlockTimes"`
}

// topicRatesJSON is ConsumeStatus.
type topicRatesJSON struct {
	Failures      int64   `json:"consumeFailedMsgs"`
	FailureRate   float64 `json:"consumeFailedTPS"`
	SuccessRate   float64 `json:"consumeOKTPS"`
	ConsumeTimeMS float64 `json:"consumeRT"`
	PullTimeMS    float64 `json:"pullRT"`
	PullRate      float64 `json:"pullTPS"`
}

func inspectConsumer(r *Request) *messages.InspectConsumer {
	return &messages.InspectConsumer{Group: r.text("consumerGroup"), ClientId: r.text("clientId"), WithStacks: r.boolOr("jstackEnable", false)}
}

func askForReport(msg *messages.InspectConsumer) Push {
	return Push{Read: readReport, Frame: Reply{code: codeInspectConsumer, fields: []field{
		text("consumerGroup", msg.Group),
		text("clientId", msg.ClientId),
		text("jstackEnable", strconv.FormatBool(msg.WithStacks)),
	}}}
}

func readReport(r *Request) proto.Message {
	var body reportJSON
	data := r.Body
	// The Go client writes the last member of its report without escaping.
	if before, stacks, found := bytes.Cut(data, []byte(`, "jstack":"`)); found && r.Language == wire.Go {
		data = append(bytes.Clone(before), '}')
		body.Stacks = strings.ToValidUTF8(strings.TrimSuffix(string(stacks), `" }`), "\uFFFD")
	}
	r.json(data, &body)
	report := &messages.ConsumerReport{Settings: map[string]string{}, Notes: body.Notes, Stacks: body.Stacks}
	for name, raw := range body.Settings {
		var value string
		if json.Unmarshal(raw, &value) != nil { // a Properties object may hold any value
			value = strings.ToValidUTF8(string(raw), "\uFFFD")
		}
		report.Settings[name] = value
	}
	report.Subscriptions = collect.Map(body.Subscriptions, r.subscription)
	for _, name := range sortedQueues(body.Queues) {
		q := body.Queues[name]
		report.Queues = append(report.Queues, &messages.ConsumerReport_Queue{
			Name: queueJSON(name).message(), Committed: q.Committed, CachedMib: q.CachedMiB,
			Cached:   &messages.ConsumerReport_Held{MinOffset: q.CachedMin, MaxOffset: q.CachedMax, Messages: q.Cached},
			Handling: &messages.ConsumerReport_Held{MinOffset: q.HandlingMin, MaxOffset: q.HandlingMax, Messages: q.Handling},
			Locked:   q.Locked, UnlockAttempts: q.UnlockAttempts, Dropped: q.Dropped || q.DroppedInGo,
			LockedMs: q.LockedMS, PulledMs: q.PulledMS, ConsumedMs: q.ConsumedMS,
		})
	}
	for name, t := range collect.ByKey(body.Topics) {
		report.Topics = append(report.Topics, &messages.ConsumerReport_Topic{Name: name, PullTimeMs: t.PullTimeMS, PullRate: t.PullRate,
			ConsumeTimeMs: t.ConsumeTimeMS, SuccessRate: t.SuccessRate, FailureRate: t.FailureRate, Failures: t.Failures})
	}
	return report
}

func reportReply(_ *Call, report *messages.ConsumerReport) Reply {
	var queues pairs
	for _, q := range report.Queues {
		queues = queues.With(queueToJSON(q.Name), heldQueueJSON{
			Cached: q.Cached.GetMessages(), CachedMax: q.Cached.GetMaxOffset(), CachedMin: q.Cached.GetMinOffset(), CachedMiB: q.CachedMib,
			Handling: q.Handling.GetMessages(), HandlingMax: q.Handling.GetMaxOffset(), HandlingMin: q.Handling.GetMinOffset(),
			Committed: q.Committed, Dropped: q.Dropped, Locked: q.Locked, UnlockAttempts: q.UnlockAttempts,
			ConsumedMS: q.ConsumedMs, LockedMS: q.LockedMs, PulledMS: q.PulledMs,
		})
	}
	topics := map[string]topicRatesJSON{}
	for _, t := range report.Topics {
		topics[t.Name] = topicRatesJSON{t.Failures, t.FailureRate, t.SuccessRate, t.ConsumeTimeMs, t.PullTimeMs, t.PullRate}
	}
	body := object{"mqTable": queues, "properties": table(report.Settings), "statusTable": topics,
		"subscriptionSet": collect.Map(report.Subscriptions, subscriptionToJSON), "userConsumerInfo": table(report.Notes)}
	if report.Stacks != "" {
		body["jstack"] = report.Stacks
	}
	return withJSON(body)
}
