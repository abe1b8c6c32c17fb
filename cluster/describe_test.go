package cluster

import (
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestNodeBeyondLoopbackWithNoAccessControlWarns(t *testing.T) {
	for settings, want := range map[string]bool{
		"":                    false,
		"bindAddress=0.0.0.0": true,
		"bindAddress=0.0.0.0 aclEnable=true aclConfigFile=acl.yml": false,
	} {
		var logged strings.Builder
		log := slog.New(slog.NewTextHandler(&logged, nil))
		loaded, err := load(Config{Set: strings.Fields(settings)}, log)
		require.NoError(t, err)
		warnIfOpen(&loaded, log)
		assert.Equal(t, want, strings.Contains(logged.String(), "no access control"), settings)
	}
}
