//go:build !race

package filter_test

import (
	"testing"

	"github.com/stretchr/testify/require"
)

// The race detector turns off an optimization that this relies on.
func TestMatchingSQLAllocatesNothing(t *testing.T) {
	compiled, bad := compileSQL("TAGS IN ('a', 'paid') AND n BETWEEN 1 AND 9 AND f > 1.2 AND yes = TRUE AND s CONTAINS 'it' AND none IS NULL")
	require.Nil(t, bad)
	require.True(t, compiled.Matches(sample))
	require.Zero(t, testing.AllocsPerRun(100, func() { compiled.Matches(sample) }))
}
