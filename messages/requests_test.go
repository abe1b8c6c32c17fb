package messages

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEveryDeclarationIsComplete(t *testing.T) {
	require.NotEmpty(t, declarations())
	for kind, declared := range declarations() {
		if len(declared.Targets) > 0 {
			assert.NotZero(t, declared.Action, "%v needs an action", kind)
		}
		if slices.Contains(declared.Targets, Request_BROKER) {
			assert.NotZero(t, declared.Handler, "%v needs a handler", kind)
		}
		if declared.Console {
			assert.Contains(t, declared.Targets, Request_CLUSTER_ADMIN, "the console asks no other target for %v", kind)
		}
	}
}

func TestARequestHasTheFieldsByWhichItIsRouted(t *testing.T) {
	for _, request := range RequestsTo(Request_BROKER) {
		fields := request.ProtoReflect().Descriptor().Fields()
		_, namesItself := request.(*DeleteGroup)
		switch Declaration(request).Handler {
		case Request_QUEUE_ACTOR:
			assert.True(t, fields.ByName("topic") != nil && fields.ByName("queue_id") != nil, "%T needs topic and queue_id", request)
		case Request_GROUP_ACTOR:
			assert.True(t, fields.ByName("group") != nil || namesItself, "%T needs a group", request)
		}
	}
}

func TestAnAnswerDeclaresNothing(t *testing.T) {
	assert.Nil(t, Declaration(&Sent{}))
	assert.Equal(t, Request_WRITER_ACTOR, Declaration(&Send{}).GetHandler())
}
