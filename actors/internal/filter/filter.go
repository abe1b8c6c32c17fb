// Package filter decides which messages a subscription wants.
package filter

import (
	"slices"
	"strings"

	"github.com/troupemq/troupe/messages"
)

// maxExpressionBytes leaves room for some thousands of tags.
const maxExpressionBytes = 64 << 10

// Filter is a compiled subscription, safe for concurrent use.
type Filter interface {
	// MayMatch is false only if no message with this tag hash matches.
	MayMatch(tagHash int32) bool
	Matches(messages.Record) bool
	// Conditions counts the SQL92 conditions that Matches may evaluate.
	Conditions() int
}

// Compile returns nil for a subscription that wants everything.
func Compile(subscription *messages.Subscription) (Filter, *messages.Error) {
	expression := subscription.GetExpression()
	if len(expression) > maxExpressionBytes {
		return nil, messages.Errorf(messages.Error_BAD_FILTER, "the filter has %d bytes; the limit is %d", len(expression), maxExpressionBytes)
	}
	switch language := subscription.GetLanguage(); language {
	case messages.Subscription_TAGS:
		return compileTags(expression)
	case messages.Subscription_SQL92:
		return compileSQL(expression)
	default:
		return nil, messages.Errorf(messages.Error_NOT_SUPPORTED, "%v filters are not supported", language)
	}
}

// tags matches by hash first, to spare reads, and then by text, since hashes collide.
type tags struct {
	hashes []int32 // sorted
	names  map[string]bool
}

// Tags lists the tags that an expression names, sorted and each once.
func Tags(expression string) (names []string) {
	for tag := range strings.SplitSeq(expression, "||") {
		tag = strings.TrimSpace(tag)
		if tag != "" {
			names = append(names, tag)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func compileTags(expression string) (Filter, *messages.Error) {
	if trimmed := strings.TrimSpace(expression); trimmed == "" || trimmed == "*" {
		return nil, nil
	}
	t := &tags{names: map[string]bool{}}
	for _, tag := range Tags(expression) {
		t.names[tag] = true
		t.hashes = append(t.hashes, messages.TagHash([]byte(tag)))
	}
	if len(t.names) == 0 {
		return nil, messages.Errorf(messages.Error_BAD_FILTER, "the tag expression %.80q names no tag", expression)
	}
	slices.Sort(t.hashes)
	return t, nil
}

func (t *tags) MayMatch(tagHash int32) bool {
	_, found := slices.BinarySearch(t.hashes, tagHash)
	return found
}

func (t *tags) Matches(record messages.Record) bool {
	return t.names[string(record.Properties().Get(messages.PropertyTags))]
}
