package messages

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestATypedIDMatchesInEitherCaseAndWithSpacesRoundIt(t *testing.T) {
	assert.True(t, SameID(" 7f00aB\n", "7F00Ab"))
	assert.False(t, SameID("7F 00", "7F00"))
	assert.False(t, SameID(" ", ""))
	assert.False(t, SameID("é", "É"), "the key index folds only ASCII")
}

func TestFoldIDChangesEachSmallLetterAndNothingElse(t *testing.T) {
	for char := range 256 {
		for at := range 17 {
			id := []byte(strings.Repeat("F", 16) + "0")[:max(16, at+1)]
			id[at] = byte(char)
			before, want := string(id), []byte(string(id))
			if 'a' <= char && char <= 'z' {
				want[at] -= 'a' - 'A'
			}
			assert.Equal(t, want, FoldID(id))
			assert.Equal(t, before, string(id))
		}
	}
}

func TestAnIDInCapitalsIsNotCopied(t *testing.T) {
	id := []byte("01F2B3C4D5E6A7B8C9D0E1F2A3B4C5D6E7") // as long as a gRPC client's
	assert.Same(t, &id[0], &FoldID(id)[0])
}
