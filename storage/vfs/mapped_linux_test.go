package vfs

import (
	"bytes"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestGatherCopiesWhatIsInMemoryAndSurvivesACut(t *testing.T) {
	opened, err := OS{}.Open(filepath.Join(t.TempDir(), "segment"), true)
	require.NoError(t, err)
	file, far := opened.(*osFile), 3*pageBytes
	write := func(text []byte, at int64) {
		_, err := file.WriteAt(text, at)
		require.NoError(t, err)
	}
	write(append(bytes.Repeat([]byte("."), int(far)), "42"...), 0)
	write([]byte("order "), 5)
	into, spans := make([]byte, 8), []Span{{At: 5, Bytes: 6}, {At: far, Bytes: 2}}
	require.True(t, file.Gather(into, spans))
	assert.Equal(t, "order 42", string(into))

	write([]byte("43"), far)
	require.True(t, file.Gather(into, spans))
	assert.Equal(t, "order 43", string(into))

	write([]byte("far"), mappingStep)
	require.True(t, file.Gather(into, []Span{{At: mappingStep, Bytes: 3}}), "the file has outgrown its mapping")
	assert.Equal(t, "far", string(into[:3]))

	require.NoError(t, file.Truncate(pageBytes))
	assert.False(t, file.Gather(into, spans))
	assert.False(t, copySpans(into, file.mapping.bytes, spans), "the cut came after the look at the pages")

	require.NoError(t, file.Close())
	assert.Nil(t, file.mapping.bytes)
	assert.False(t, file.Gather(into, spans[:1]))
}
