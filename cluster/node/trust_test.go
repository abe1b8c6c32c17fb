package node

import (
	"crypto/tls"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/remote"
)

func TestANameServerAsksOverABrokersLinkOnlyIfThatSparesItNoCheck(t *testing.T) {
	mutual := remote.TLSOptions{ClientAuth: tls.RequireAndVerifyClientCert}
	for name, c := range map[string]struct {
		security remote.SecurityOptions
		allowed  bool
	}{
		"no access control":   {remote.SecurityOptions{}, true},
		"only mutual TLS":     {remote.SecurityOptions{TLS: mutual}, false},
		"accounts":            {remote.SecurityOptions{ACL: true}, false},
		"users":               {remote.SecurityOptions{Users: true}, false},
		"a secret":            {remote.SecurityOptions{ACL: true, ClusterSecret: "secret"}, true},
		"nodes' certificates": {remote.SecurityOptions{Users: true, NodeNames: []string{"node"}, TLS: mutual}, true},
	} {
		access := nameServerAccess(c.security)
		require.Equal(t, c.allowed, access.Allowed, name)
		require.Equal(t, c.security.Guarded(), access.Guarded, name)
	}
}
