package budget

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAnAccountHoldsWhatItsOwnerLastSaid(t *testing.T) {
	share := New(256 * mib).Members
	account := share.NewAccount()
	require.True(t, account.TryTake(mib))
	account.Set(100 * mib)
	require.False(t, account.TryTake(1))
	require.EqualValues(t, 100*mib, share.UsedBytes())
	account.Set(0)
	require.Zero(t, share.UsedBytes())
}
