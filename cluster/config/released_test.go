package config

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var freeze = flag.Bool("freeze", false, "take the present keys as the released ones")

func TestReleasedKeysStillExist(t *testing.T) {
	const path = "testdata/released.txt"
	var have []string
	for _, k := range new(Settings).keys() {
		if k.serves(NameServerOnly) {
			have = append(have, k.name+" on a name server")
		}
		if k.serves(BrokerOnly) {
			have = append(have, k.name+" on a broker")
		}
		if k.scope == liveBroker {
			have = append(have, k.name+" while running")
		}
		if k.defaultText != "" {
			have = append(have, fmt.Sprintf("%s by default %q", k.name, k.defaultText))
		}
	}
	slices.Sort(have)
	if *freeze {
		require.NoError(t, os.WriteFile(path, []byte(strings.Join(have, "\n")+"\n"), 0o644))
	}
	released, err := os.ReadFile(path)
	require.NoError(t, err)
	for line := range strings.Lines(string(released)) {
		assert.True(t, slices.Contains(have, strings.TrimSpace(line)), "released, and now gone or changed: %s", line)
	}
}
