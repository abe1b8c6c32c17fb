package remote

import (
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/remote/internal/access"
)

func TestEveryRequestOfTheLinkHasARule(t *testing.T) {
	guard := &access.Guard{Log: quiet}
	guard.Use(new(access.Accounts))
	node := guard.Node(netip.Addr{}) // which may ask whatever has a rule
	for _, request := range slices.Concat(messages.RequestsTo(messages.Request_REGISTRY), messages.RequestsTo(messages.Request_BROKER),
		messages.RequestsTo(messages.Request_REPLICA), messages.RequestsTo(messages.Request_CLUSTER_ADMIN)) {
		assert.NotEqual(t, messages.Error_NO_PERMISSION, node.Check(request).GetCode(), "%T declares no action, or a resource that it does not have", request)
	}
}

func TestAccountsAreWhereRocketMQHasThem(t *testing.T) {
	opts := SecurityOptions{ACL: true, Home: t.TempDir()}
	_, err := LoadSecurity(opts, quiet)
	require.ErrorContains(t, err, filepath.Join(opts.Home, "conf", "plain_acl.yml"))

	var want []string
	for _, name := range []string{"acl/shop/more.yaml", "plain_acl.yml"} {
		path := filepath.Join(opts.Home, "conf", name)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(t, os.WriteFile(path, nil, 0o600))
		want = append(want, path)
		paths, err := opts.accountFiles()
		require.NoError(t, err)
		assert.Equal(t, want, paths)
	}
	_, err = LoadSecurity(opts, quiet)
	assert.ErrorContains(t, err, "has no account")
}

func TestNodeWithNoAccessControlClaimsNothing(t *testing.T) {
	s := &Security{opts: SecurityOptions{ClusterSecret: "0123456789abcdef", NodeNames: []string{"node"}}}
	assert.False(t, s.Credentials().Node)
}
