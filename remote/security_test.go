package remote

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/remote/internal/access"
)

func TestEveryRequestOfTheLinkHasARule(t *testing.T) {
	for _, request := range slices.Concat(registryAccepts, mainPortAccepts, replicaAccepts, overseerAccepts) {
		assert.True(t, access.HasRule(request), "access/rules.go lacks %T", request)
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
