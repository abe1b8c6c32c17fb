package broker

import (
	"maps"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/internal/livesettings"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/collect"
	"github.com/troupemq/troupe/messages/local"
)

const (
	// leaderTimeout bounds a follower's wait for its leader to take a change of settings.
	leaderTimeout = 10 * time.Second
	// An update waits at most logTimeout for this broker's log, and looks at it every logPoll.
	logTimeout = 2 * time.Second
	logPoll    = 10 * time.Millisecond
)

// publishSettings puts in force the log's live settings together with the node's own.
func (b *broker) publishSettings(logged map[string]string) {
	b.Settings.logged = logged
	changed := b.Settings.publish()
	if changed {
		b.ctx.Send(b.registrar, &local.Announce{All: true, Version: b.topicsVersion}) // routes show the broker's permission
	}
}

// saveNodeSettings writes the node's own settings to its data folder, and only then takes and publishes them.
// It does so inside the actor: that is rare, and keeps the writes in order.
func (b *broker) saveNodeSettings(node *messages.NodeSettings) proto.Message {
	if !proto.Equal(node, b.Settings.node) {
		if err := b.Settings.Folder.SaveNodeSettings(node); err != nil {
			return messages.Errorf(messages.Error_UNCERTAIN, "cannot save the settings in the data folder: %v", err)
		}
		b.Settings.node = node
	}
	b.publishSettings(b.Settings.logged)
	return &messages.Done{}
}

// updateSettings takes an operator's update, on any member of the group.
func (b *broker) updateSettings(msg *messages.UpdateSettings) proto.Message {
	if b.Settings.Keys.Parse == nil {
		return messages.Errorf(messages.Error_NOT_SUPPORTED, "changing the settings is not supported by this broker")
	}
	values, err := b.Settings.Keys.Parse(msg.Properties)
	if err != nil {
		return messages.Errorf(messages.Error_NO_PERMISSION, "%v", err)
	}
	for _, key := range b.Settings.Keys.Fixed {
		if _, named := values[key]; named {
			return messages.Errorf(messages.Error_NO_PERMISSION, "%s cannot be changed while the broker runs: it is in configBlackList", key)
		}
	}
	var changes []*messages.SettingChange
	for key, value := range collect.ByKey(values) {
		if !livesettings.IsOwn(key) {
			changes = append(changes, &messages.SettingChange{Key: key, Value: value})
		}
	}
	setsOwn := len(changes) < len(values)
	answer := b.replies.Defer(b.ctx)
	b.updateGroupSettings(changes, func(outcome proto.Message) {
		if actorkit.Refusal(outcome) == nil && setsOwn {
			outcome = b.saveNodeSettings(livesettings.WithOwn(b.Settings.node, values))
		}
		if actorkit.Refusal(outcome) != nil {
			answer(outcome)
			return
		}
		b.createSystemTopics(answer)
	})
	return nil
}

// updateGroupSettings puts an operator's changes in the log. While a member is too old to read
// them there, they wait in this node's data folder, and are in force on this node alone.
func (b *broker) updateGroupSettings(changes []*messages.SettingChange, then func(proto.Message)) {
	if len(changes) == 0 {
		then(&messages.Done{})
		return
	}
	// A group that has only just formed takes a moment to learn its members' formats.
	b.awaitLog(b.ctx.Now(), b.View.WritesFormat2, func(writable bool) {
		if writable {
			b.submitSettings(changes, func(outcome proto.Message, _ bool) {
				if refusedOutright(outcome) {
					then(outcome)
					return
				}
				saved := b.saveNodeSettings(livesettings.WithoutPending(b.Settings.node, changes...))
				if actorkit.Refusal(outcome) == nil {
					outcome = saved
				}
				then(outcome)
			})
			return
		}
		b.Log.Warn("the other replicas get this change of settings once all of them have been upgraded")
		outcome := b.saveNodeSettings(livesettings.WithPending(b.Settings.node, changes...))
		for _, change := range changes {
			b.Settings.pendingSince[change.Key] = b.ctx.Now()
		}
		b.submitPendingSettings()
		then(outcome)
	})
}

// submitPendingSettings offers the node's pending changes to the log, until that has them.
func (b *broker) submitPendingSettings() {
	if len(b.Settings.node.Pending) == 0 || b.submitting {
		return
	}
	b.submitAgain.Stop()
	if !b.View.WritesFormat2() {
		b.submitAgain = b.ctx.After(retryPause, b.submitPendingSettings)
		return
	}
	changes := proto.CloneOf(b.Settings.node).Pending
	for _, change := range changes {
		change.WaitedMs = max(1, b.ctx.Since(b.Settings.pendingSince[change.Key]).Milliseconds())
	}
	b.submitting = true
	b.submitSettings(changes, func(_ proto.Message, applied bool) {
		b.submitting = false
		if applied {
			b.saveNodeSettings(livesettings.WithoutPending(b.Settings.node, changes...))
		}
		b.submitAgain = b.ctx.After(retryPause, b.submitPendingSettings)
	})
}

// submitSettings sends changes to the group's leader, which may be this broker.
// applied says that this broker's own log has them.
func (b *broker) submitSettings(changes []*messages.SettingChange, then func(outcome proto.Message, applied bool)) {
	request := &messages.ChangeLiveSettings{LogId: b.View.Opened().Reader.Log.ID(), Changes: changes}
	answered := func(outcome proto.Message) {
		end, refusal := actorkit.As[*messages.Offset](outcome)
		if refusal != nil {
			then(refusal, false)
			return
		}
		hasChanges := func() bool { return b.View.Opened().Readable() >= end.Offset }
		b.awaitLog(b.ctx.Now(), hasChanges, func(applied bool) { then(&messages.Done{}, applied) })
	}
	leadership := b.View.Leadership()
	if leadership.Leader || leadership.Master == nil {
		b.changeLiveSettings(request, answered)
		return
	}
	b.ctx.Ask(leadership.Master, request, leaderTimeout, answered)
}

// changeLiveSettings is the leader's part: it checks a member's changes, and has them written.
func (b *broker) changeLiveSettings(msg *messages.ChangeLiveSettings, then func(proto.Message)) {
	if refusal := b.checkLiveSettings(msg); refusal != nil {
		then(refusal)
		return
	}
	now, updatedAt := b.ctx.Now(), b.Settings.updatedAt
	request, updated := new(messages.ChangeLiveSettings), map[string]time.Time{}
	for _, change := range msg.Changes {
		made := now.Add(-time.Duration(change.WaitedMs) * time.Millisecond)
		if updatedAt[change.Key].After(made) {
			continue
		}
		if change.WaitedMs == 0 {
			updated[change.Key] = now
		}
		request.Changes = append(request.Changes, change)
	}
	maps.Copy(updatedAt, updated)
	b.ctx.Ask(b.Persistence.Writer, request, askTimeout, func(outcome proto.Message) {
		if refusedOutright(outcome) {
			maps.DeleteFunc(updatedAt, func(key string, at time.Time) bool { return at.Equal(updated[key]) })
			then(outcome)
			return
		}
		if actorkit.Refusal(outcome) == nil {
			outcome = &messages.Offset{Offset: b.View.Opened().Readable()}
		}
		b.createSystemTopics(func(proto.Message) { then(outcome) })
	})
}

// refusedOutright reports whether changes are sure not to be in the log. Those that
// a SYNC_MASTER's slave has not confirmed are an error, and in force all the same.
func refusedOutright(outcome proto.Message) bool {
	refusal := actorkit.Refusal(outcome)
	return refusal != nil && refusal.Code != messages.Error_UNCERTAIN
}

func (b *broker) checkLiveSettings(msg *messages.ChangeLiveSettings) *messages.Error {
	if leadership := b.View.Leadership(); !leadership.Leader {
		return leadership.Refusal()
	}
	if msg.LogId != b.View.Opened().Reader.Log.ID() {
		return messages.Errorf(messages.Error_BAD_REQUEST, "the settings come from a broker that has another log than its master")
	}
	for _, change := range msg.Changes {
		_, live := b.Settings.Keys.Defaults[change.Key]
		if !live || livesettings.IsOwn(change.Key) {
			return messages.Errorf(messages.Error_BAD_REQUEST, "%.100q is no live setting of a broker group", change.Key)
		}
		if change.Value == "" {
			continue
		}
		values, err := b.Settings.Keys.Parse(change.Key + "=" + change.Value)
		if err != nil || values[change.Key] != change.Value {
			return messages.Errorf(messages.Error_BAD_REQUEST, "%.100q is no value of %s", change.Value, change.Key)
		}
	}
	return nil
}

// awaitLog calls then once a condition on this broker's log holds, or logTimeout has passed. It
// polls, since no message tells of these conditions, and only a change of settings waits for them.
func (b *broker) awaitLog(since time.Time, holds func() bool, then func(held bool)) {
	held := holds()
	if held || b.ctx.Since(since) > logTimeout {
		then(held)
		return
	}
	b.ctx.After(logPoll, func() { b.awaitLog(since, holds, then) })
}
