package filter

import (
	"cmp"
	"strings"

	"github.com/troupemq/troupe/messages"
)

// Everything is the expression of a Key that wants every message.
const Everything = "*"

// Key is a filter on a topic, spelled so that "A || B" and "B||A" are equal.
type Key struct {
	Topic      string
	Language   messages.Subscription_Language
	Expression string
}

// KeyOf spells a subscription, which may be nil.
func KeyOf(subscription *messages.Subscription) Key {
	key := Key{subscription.GetTopic(), subscription.GetLanguage(), strings.TrimSpace(subscription.GetExpression())}
	if key.Language == messages.Subscription_TAGS && key.Expression != Everything {
		key.Expression = cmp.Or(strings.Join(Tags(key.Expression), "||"), Everything)
	}
	return key
}

// SpelledKey is KeyOf for a subscription that Key.Subscription has made, at no cost.
func SpelledKey(subscription *messages.Subscription) Key {
	return Key{subscription.Topic, subscription.Language, subscription.Expression}
}

// WantsAll reports whether the filter passes over no message.
func (k Key) WantsAll() bool {
	return k.Language == messages.Subscription_TAGS && k.Expression == Everything
}

func (k Key) Subscription() *messages.Subscription {
	return &messages.Subscription{Topic: k.Topic, Language: k.Language, Expression: k.Expression}
}

func (k Key) Compare(other Key) int {
	return cmp.Or(cmp.Compare(k.Topic, other.Topic), cmp.Compare(k.Language, other.Language), cmp.Compare(k.Expression, other.Expression))
}
