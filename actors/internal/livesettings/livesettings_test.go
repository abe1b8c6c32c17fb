package livesettings

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/troupemq/troupe/actors/brokerconfig"
	"github.com/troupemq/troupe/messages"
)

type values = map[string]string

func TestALiveListOfNameServersLastsUntilTheConfiguredOneIsEdited(t *testing.T) {
	configured := func(list string) brokerconfig.LiveKeys {
		return brokerconfig.LiveKeys{Defaults: values{NameServersKey: "", "traceOn": "true"}, Configured: values{NameServersKey: list}}
	}
	node := WithOwn(Start(nil, configured("a:1")), values{NameServersKey: "b:1", "traceOn": "false"})
	assert.Equal(t, values{NameServersKey: "b:1"}, InForce(nil, Start(node, configured("a:1"))))
	assert.Empty(t, InForce(nil, WithOwn(node, values{NameServersKey: ""})))

	edited := Start(node, configured("c:1"))
	assert.Empty(t, InForce(nil, edited))
	assert.Empty(t, edited.Pending, "the edit is not for the rest of the group")
}

func TestOnlyAnEditSinceTheLastStartOverridesALiveSetting(t *testing.T) {
	defaults, logged := values{RetentionKey: "72", PermissionKey: "6", "traceOn": "true"}, values{RetentionKey: "720"}
	started := func(configured values) *messages.NodeSettings {
		return &messages.NodeSettings{Configured: configured, Permission: "4"}
	}
	for name, c := range map[string]struct {
		last       *messages.NodeSettings
		configured values
		want       string
	}{
		"a first start":                 {nil, values{RetentionKey: "48"}, "fileReservedTime=720"},
		"no edit":                       {started(values{RetentionKey: "48"}), values{RetentionKey: "48"}, "brokerPermission=4\nfileReservedTime=720"},
		"a default, whatever it was":    {started(nil), nil, "brokerPermission=4\nfileReservedTime=720"},
		"a key that has no live change": {started(nil), values{"traceOn": "false"}, "brokerPermission=4\nfileReservedTime=720"},
		"a new value":                   {started(nil), values{RetentionKey: "48"}, "brokerPermission=4\nfileReservedTime=48"},
		"a key taken out":               {started(values{RetentionKey: "48"}), nil, "brokerPermission=4"},
		"the node's permission":         {started(nil), values{PermissionKey: "2"}, "fileReservedTime=720"},
	} {
		keys := brokerconfig.LiveKeys{Defaults: defaults, Configured: c.configured}
		node := Start(c.last, keys)
		assert.Equal(t, c.want, Properties(InForce(logged, node)), name)
		assert.Equal(t, c.want, Properties(InForce(logged, Start(node, keys))), "%s, and a restart before the leader has heard", name)
	}
}
