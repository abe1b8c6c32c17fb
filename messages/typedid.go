package messages

import (
	"bytes"
	"slices"
	"strings"
)

// SameID reports whether an id that a person has typed names a stored one. The case of
// ASCII letters does not matter, nor do spaces round it. An empty id names nothing.
func SameID(typed, stored string) bool {
	typed = strings.TrimSpace(typed)
	return typed != "" && bytes.Equal(FoldID([]byte(typed)), FoldID([]byte(strings.TrimSpace(stored))))
}

// FoldID returns an id with its ASCII letters in capitals. It copies nothing if they are already, as those of most ids are.
func FoldID(id []byte) []byte {
	rest := id
	// Every small letter has the bits 0x40 and 0x20, and no capital or digit has both.
	for len(rest) >= 8 && be.Uint64(rest)&(be.Uint64(rest)<<1)&0x4040404040404040 == 0 {
		rest = rest[8:]
	}
	if !slices.ContainsFunc(rest, isSmallLetter) {
		return id
	}
	folded := bytes.Clone(id)
	for i, char := range folded {
		if isSmallLetter(char) {
			folded[i] = char - 'a' + 'A'
		}
	}
	return folded
}

func isSmallLetter(char byte) bool { return 'a' <= char && char <= 'z' }
