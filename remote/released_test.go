package remote

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/remote/internal/remoting/translate"
	"github.com/troupemq/troupe/remote/link"
)

var freeze = flag.Bool("freeze", false, "take the present requests as the released ones")

func TestReleasedRequestsAreStillTaken(t *testing.T) {
	const path = "testdata/released.txt"
	var have []string
	for target, declared := range map[string]messages.Request_Target{
		link.RegistryTarget: messages.Request_REGISTRY, link.BrokerTarget: messages.Request_BROKER,
		ReplicaTarget: messages.Request_REPLICA, ClusterAdminTarget: messages.Request_CLUSTER_ADMIN,
	} {
		for _, request := range messages.RequestsTo(declared) {
			have = append(have, fmt.Sprintf("%s takes %s", target, proto.MessageName(request)))
		}
	}
	for target, codes := range map[string]translate.Codes{link.RegistryTarget: translate.RegistryCodes, link.BrokerTarget: translate.BrokerCodes} {
		for code := range codes {
			have = append(have, fmt.Sprintf("%s takes RocketMQ's code %d", target, code))
		}
	}
	if slices.Sort(have); *freeze {
		require.NoError(t, os.WriteFile(path, []byte(strings.Join(have, "\n")+"\n"), 0o644))
	}
	released, err := os.ReadFile(path)
	require.NoError(t, err)
	for line := range strings.Lines(string(released)) {
		assert.True(t, slices.Contains(have, strings.TrimSpace(line)), "released, and now gone or changed: %s", line)
	}
}
