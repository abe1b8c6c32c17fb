package config

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestSecurityThatWouldNotHoldStopsTheStart(t *testing.T) {
	const acl, cert = "aclEnable=true aclConfigFile=acl.yml ", "tls.server.certPath=c tls.server.keyPath=k "
	for settings, want := range map[string]string{
		"aclEnable=true":                              "set aclConfigFile, or ROCKETMQ_HOME",
		acl + "brokerRole=SLAVE brokerId=1":           "needs clusterSecret or clusterCertNames",
		"clusterSecret=0123456789abcdef":              "needs aclEnable=true",
		acl + "clusterCertNames=node":                 "needs mutual TLS",
		"tls.server.mode=enforcing":                   "needs tls.server.certPath",
		"tls.server.mode=on":                          "must be one of disabled, enforcing, permissive",
		"tls.server.need.client.auth=require":         "needs TLS",
		cert + "tls.server.need.client.auth=optional": "needs tls.server.trustCertPath",
		"tls.server.certPath=c":                       "needs tls.server.keyPath",
	} {
		_, _, err := Load(Sources{Set: strings.Fields(settings)})
		assert.ErrorContains(t, err, want, settings)
	}
}

func TestEnforcingNodeDialsWithTLS(t *testing.T) {
	s := loadClean(t, Sources{Set: strings.Fields("tls.server.mode=enforcing tls.server.certPath=c tls.server.keyPath=k tls.client.trustCertPath=a")})
	assert.True(t, s.Security.TLS.Dial && s.Security.TLS.Verify)
}

func TestNodeChecksCertificatesUnlessASecretVouchesForItsPeers(t *testing.T) {
	const secret = " aclEnable=true aclConfigFile=acl.yml clusterSecret=0123456789abcdef"
	for settings, verifies := range map[string]bool{
		"":                                     true,
		secret:                                 false,
		secret + " tls.client.trustCertPath=a": true,
		secret + " tls.client.authServer=true": true,
	} {
		s := loadClean(t, Sources{Set: strings.Fields("tls.enable=true " + settings)})
		assert.Equal(t, verifies, s.Security.TLS.Verify, settings)
	}
}

func TestSecretsAreNeverShown(t *testing.T) {
	const secret = "hush-0123456789abcdef"
	env := []string{"ROCKETMQ_HOME=" + t.TempDir(), "TROUPE_ACL_ENABLE=true", "TROUPE_SECRET_KEY=" + secret}
	s := loadClean(t, Sources{Env: append(env, "TROUPE_CLUSTER_SECRET="+secret)})
	assert.Equal(t, secret, s.Security.ClusterSecret)
	_, err := s.Update("clusterSecret=" + secret)
	assert.NotContains(t, s.Properties(BrokerOnly)+s.Properties(NameServerOnly)+err.Error(), "hush")

	for _, line := range []string{"clusterSecret=hush", "clusterSecret=" + secret + " # ours", `clusterSecret="` + secret + `"`,
		"clusterSecret=" + secret + "\nclusterSecret=" + secret, "clusterSecret-" + secret, `clusterSecret=\` + secret} {
		for _, sources := range []Sources{{Env: env, File: writeConf(t, line)}, {Env: env, Set: strings.Split(line, "\n")}} {
			_, warnings, err := Load(sources)
			assert.Contains(t, fmt.Sprint(warnings, err), "clusterSecret", line)
			assert.NotContains(t, fmt.Sprint(warnings, err), "hush", line)
		}
	}
}
