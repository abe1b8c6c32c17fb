package frame

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheByteOfAFlippedBitIsFound(t *testing.T) {
	intact := Frame(append(Begin(nil, KindChange), "a payload"...))
	intact.Seal(7, 100)
	for bit := range 8 * len(intact) {
		data := slices.Clone(intact)
		data[bit/8] ^= 1 << (bit % 8)
		at, found := OneBitOff(data, 7, 100)
		require.True(t, found)
		require.Equal(t, bit/8, at)
	}
}
