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

	"github.com/troupemq/troupe/remote/internal/gateway"
	"github.com/troupemq/troupe/remote/link"
)

var freeze = flag.Bool("freeze", false, "take the present requests as the released ones")

func TestReleasedRequestsAreStillTaken(t *testing.T) {
	const path = "testdata/released.txt"
	var have []string
	for target, requests := range map[string][]proto.Message{
		link.RegistryTarget: registryAccepts, link.BrokerTarget: mainPortAccepts, ReplicaTarget: replicaAccepts, OverseerTarget: overseerAccepts,
	} {
		for _, request := range requests {
			have = append(have, fmt.Sprintf("%s takes %s", target, proto.MessageName(request)))
		}
	}
	for target, codes := range map[string]gateway.Codes{link.RegistryTarget: gateway.RegistryCodes, link.BrokerTarget: gateway.BrokerCodes} {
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
