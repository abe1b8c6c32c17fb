package group

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/messages"
)

type joinResult int

const (
	unchanged joinResult = iota
	renewed
	replaced
)

// joinAs joins a member written as "session clientID topic=tags ...".
func (ms *members) joinAs(line string, version int64) joinResult {
	words := strings.Fields(line)
	consumer := &messages.Consumer{Subscriptions: []*messages.Subscription{{Topic: messages.RetryTopic("g")}}}
	for _, word := range words[2:] {
		topic, tags, _ := strings.Cut(word, "=")
		consumer.Subscriptions = append(consumer.Subscriptions, &messages.Subscription{Topic: topic, Expression: tags, Version: version})
	}
	beat := newHeartbeat(actorkit.Session{ID: words[0]}, &messages.Client{Id: words[1], Address: "host-" + words[0]}, consumer)
	switch m := ms.bySession[beat.session]; {
	case !m.isRepeatedBy(beat):
		ms.put(beat, time.Time{})
		return replaced
	case m.renew(beat, time.Time{}):
		return renewed
	}
	return unchanged
}

func TestWhoSharesQueuesAndWhatConflicts(t *testing.T) {
	for name, c := range map[string]struct {
		members          []string
		listed, conflict string
	}{
		"one topic":           {[]string{"1 a t", "2 b t"}, "a b", ""},
		"no topic in common":  {[]string{"1 a t", "2 b u"}, "a", ""},
		"a chain of topics":   {[]string{"1 a t", "2 b t u", "3 c u", "4 d v"}, "a", "some topics but not all"},
		"different tags":      {[]string{"1 a t=A", "2 b t=B"}, "a", `wants "A"`},
		"tags in any order":   {[]string{"1 a t=A||B", "2 b t=B||A||A"}, "a b", ""},
		"two ways to say all": {[]string{"1 a t=*", "2 b t"}, "a b", ""},
		"one id twice":        {[]string{"1 a t", "2 a t"}, "a", "the same client id"},
	} {
		t.Run(name, func(t *testing.T) {
			ms := new(members)
			for _, line := range c.members {
				ms.joinAs(line, 1)
			}
			require.Equal(t, strings.Fields(c.listed), ms.lists.named(ms.bySession[actorkit.Session{ID: "1"}].list))
			if c.conflict == "" {
				require.Empty(t, ms.conflicts())
				return
			}
			for _, part := range []string{c.conflict, "host-1", "host-2"} {
				require.Contains(t, ms.conflicts()[0], part)
			}
		})
	}
}

func TestAHeartbeatChangesOnlyItsOwnMember(t *testing.T) {
	ms := new(members)
	for _, step := range []struct {
		line    string
		version int64
		want    joinResult
	}{
		{"1 a t=A", 1, replaced}, {"1 a t=A", 1, unchanged}, {"1 a t=A", 2, renewed},
		{"2 b t=A u", 3, replaced}, {"2 b t=A", 3, replaced}, {"2 b t=B", 3, replaced},
	} {
		require.Equal(t, step.want, ms.joinAs(step.line, step.version), step)
	}
	require.Equal(t, "A", ms.bySession[actorkit.Session{ID: "1"}].topics["t"].Expression)
	require.Equal(t, "B", ms.bySession[actorkit.Session{ID: "2"}].topics["t"].Expression)
}

func TestAnOffsetIsUnsavedUntilItsLastValueIsInTheLogOrItsQueueIsGone(t *testing.T) {
	o, id, deleted := newOffsets(), messages.QueueID{Generation: 1}, messages.QueueID{Generation: 2}
	o.commit(id, 5)
	first := o.toSave()
	o.commit(id, 7)
	o.commit(deleted, 1)
	o.saved(first)
	o.forget(func(q messages.QueueID) bool { return q == deleted })
	require.Equal(t, map[messages.QueueID]int64{id: 7}, o.committed)
	require.Equal(t, []*messages.QueueOffset{id.At(7)}, o.toSave())
	o.saved(o.toSave())
	require.Empty(t, o.toSave())
}
