package config

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestLiveKeysHaveOneSpellingFromEverySource(t *testing.T) {
	s, _, err := Load(Sources{File: writeConf(t, "DeleteWhen=16,4\nbrokerName=b\nconfigBlackList=brokerConfigPath;traceon"),
		Env: []string{"TROUPE_TRACE_ON=FALSE"}, Set: []string{"fileReservedTime=048"}})
	require.NoError(t, err)
	live := s.LiveKeys()
	assert.Equal(t, map[string]string{"deleteWhen": "04;16", "traceOn": "false", "fileReservedTime": "48"}, live.Configured)
	assert.Equal(t, []string{"traceOn"}, live.Fixed)

	values, err := live.Parse("filereservedtime=Clear\ndeleteWhen=7")
	require.NoError(t, err)
	assert.Equal(t, map[string]string{"fileReservedTime": "", "deleteWhen": "07"}, values)
	_, err = live.Parse("fileReservedTime=")
	assert.ErrorContains(t, err, `or "clear"`)
}

func TestALiveListOfNameServersMustBeGood(t *testing.T) {
	live := loadClean(t, Sources{}).LiveKeys()
	values, err := live.Parse("namesrvAddr=b:1, a:1;b:1")
	require.NoError(t, err)
	assert.Equal(t, map[string]string{"namesrvAddr": "b:1;a:1"}, values)

	var tooMany string
	for port := range MaxNameServers + 1 {
		tooMany += fmt.Sprintf("a:%d;", port+1)
	}
	for list, want := range map[string]string{"": "must not be empty", " ; ": "must not be empty", "a:1;b": "not host:port", "a:1@127.0.0.1": "not host:port", tooMany: "at most 64"} {
		_, err := live.Parse("namesrvAddr=" + list)
		assert.ErrorContains(t, err, want, list)
	}
}

func TestALiveKeysDefaultIsSpeltAsItPrints(t *testing.T) {
	s := loadClean(t, Sources{})
	for name, preset := range s.LiveKeys().Defaults {
		assert.Equal(t, preset, s.keys().find(name).value.print(), name)
	}
}
