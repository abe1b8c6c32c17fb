package config

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAnImagesValuesAreOnlyDefaults(t *testing.T) {
	image, named := t.TempDir(), t.TempDir()
	sources := Sources{Env: []string{"TROUPE_IMAGE_STORE_PATH_ROOT_DIR=" + image, "TROUPE_IMAGE_BIND_ADDRESS=0.0.0.0", "TROUPE_BROKER_IP1=127.0.0.1"}}
	s := loadClean(t, sources)
	assert.Equal(t, image, s.DataDir)
	assert.True(t, s.BindAddress.IsUnspecified())

	sources.File = writeConf(t, "bindAddress=127.0.0.1\nstorePathRootDir="+filepath.ToSlash(named))
	s = loadClean(t, sources)
	assert.Equal(t, named, s.DataDir)
	assert.True(t, s.BindAddress.IsLoopback())

	require.NoError(t, os.WriteFile(filepath.Join(image, "state"), nil, 0o600))
	_, _, err := Load(sources)
	assert.ErrorContains(t, err, "already holds a store")
	sources.DataDir = named
	assert.Equal(t, named, loadClean(t, sources).DataDir)

	sources.DataDir = ""
	for _, same := range []string{"", filepath.ToSlash(image) + "/"} {
		sources.File = writeConf(t, "storePathRootDir="+same)
		assert.Equal(t, image, loadClean(t, sources).DataDir)
	}
}
