package config

import (
	"crypto/tls"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/remote"
)

const mutualTLS = `tls.test.mode.enable=false
tls.server.need.client.auth=require
tls.server.authClient=true
tls.server.certPath=server.pem
tls.server.keyPath=server.key
tls.server.trustCertPath=ca.pem
`

func TestTLSFileBeatsTheBrokersFileAndYieldsToFlags(t *testing.T) {
	sources := Sources{File: writeConf(t, "tls.server.need.client.auth=none\ntls.config.file="+filepath.ToSlash(writeConf(t, mutualTLS)))}
	s, _, err := Load(sources)
	require.NoError(t, err)
	assert.Equal(t, tls.RequireAndVerifyClientCert, s.Security.TLS.ClientAuth)
	assert.Equal(t, remote.TLSEnforcing, s.Security.TLS.Mode)

	sources.Set = []string{"tls.server.mode=permissive", "tls.server.certPath=other.pem"}
	s, _, err = Load(sources)
	require.NoError(t, err)
	assert.Equal(t, remote.TLSPermissive, s.Security.TLS.Mode)
	assert.Equal(t, "other.pem", filepath.Base(s.Security.TLS.Server.Cert))
}

func TestATLSFileThatCannotBeFollowedStopsTheStart(t *testing.T) {
	for file, want := range map[string]string{
		filepath.Join(t.TempDir(), "missing"):                     "read the configuration",
		writeConf(t, "# nothing\n"):                               "has no tls.* key",
		writeConf(t, mutualTLS+"-Dtls.server.mode=enforcing"):     "the nearest is tls.server.mode",
		writeConf(t, mutualTLS+"tls.server.need.client.auth=yes"): "line 7",
	} {
		_, _, err := Load(Sources{Set: []string{"tls.config.file=" + file}})
		assert.ErrorContains(t, err, want)
	}
}

func TestRocketMQsUsualTLSFileIsReadWithItsConfiguration(t *testing.T) {
	usual := writeConf(t, mutualTLS)
	for text, read := range map[string]bool{
		"":                 false,
		"brokerName=a":     true,
		"tls.config.file=": false,
		"tls.server.certPath=c\ntls.server.keyPath=k": false,
	} {
		s, _, err := load(Sources{File: writeConf(t, text)}, usual)
		require.NoError(t, err)
		assert.Equal(t, read, s.Security.TLS.Mode == remote.TLSEnforcing, text)
	}
}
