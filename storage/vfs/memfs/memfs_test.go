package memfs

import (
	"bytes"
	"io/fs"
	"math/rand/v2"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/storage/vfs"
)

// written returns a file with a durable name and unsynced contents.
func written(t *testing.T, data []byte) (*FS, vfs.File) {
	m := New()
	file, err := m.Open("/f", true)
	require.NoError(t, err)
	require.NoError(t, m.SyncDir("/"))
	_, err = file.WriteAt(data, 0)
	require.NoError(t, err)
	return m, file
}

func contents(t *testing.T, m *FS) string {
	data, err := vfs.ReadFile(m, "/f")
	require.NoError(t, err)
	return string(data)
}

func TestAKillKeepsTheCacheAndAPowerLossDoesNot(t *testing.T) {
	m, file := written(t, []byte("new"))
	_, err := m.Lock("/lock")
	require.NoError(t, err)
	_, err = m.Lock("/lock")
	require.ErrorIs(t, err, vfs.ErrLocked)

	killed := m.Kill()
	require.ErrorIs(t, file.Sync(), ErrGone)
	require.Equal(t, "new", contents(t, killed))
	require.Equal(t, m.Boot(), killed.Boot())
	_, err = killed.Lock("/lock")
	require.NoError(t, err)

	crashed := killed.Crash(nil)
	require.Empty(t, contents(t, crashed))
	require.NotEqual(t, m.Boot(), crashed.Boot())
	_, err = crashed.Open("/lock", false)
	require.ErrorIs(t, err, fs.ErrNotExist)
}

func TestAPowerLossKeepsAnyChoiceOfSectors(t *testing.T) {
	m, _ := written(t, bytes.Repeat([]byte{1}, 2*sectorBytes))
	outcomes := map[string]bool{}
	for seed := range uint64(200) {
		outcomes[contents(t, m.Crash(rand.New(rand.NewPCG(seed, 0))))] = true
	}
	require.Len(t, outcomes, 6) // nothing, the first alone, and four at full size
}

func TestAfterAFailedSyncOnlyAnotherWriteMakesDataDurable(t *testing.T) {
	m, file := written(t, []byte("ab"))
	m.SetHook(func(Op, string) error { return syscall.EIO })
	require.ErrorIs(t, file.Sync(), syscall.EIO)
	m.SetHook(nil)
	_, err := file.WriteAt([]byte("b"), 1)
	require.NoError(t, err)
	require.NoError(t, file.Sync())
	require.Equal(t, "ab", contents(t, m))
	require.Equal(t, "\x00b", contents(t, m.Crash(nil)))
}

func TestAFullVolumeTakesWhatFitsUntilSomethingIsRemoved(t *testing.T) {
	m, file := written(t, []byte("ab"))
	m.SetSpace(10, 6)
	n, err := file.WriteAt([]byte("cdef"), 2)
	require.ErrorIs(t, err, syscall.ENOSPC)
	require.Equal(t, 2, n)
	require.NoError(t, m.RemoveAll("/f"))
	space, err := m.Space("/")
	require.NoError(t, err)
	require.Equal(t, vfs.Space{TotalBytes: 10, FreeBytes: 4}, space)
}

func TestAStalledCallHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, file := written(t, []byte("ab"))
		m.SetHook(func(op Op, _ string) error {
			if op == Sync {
				time.Sleep(time.Hour)
			}
			return nil
		})
		done := make(chan error)
		go func() { done <- file.Sync() }()
		synctest.Wait()
		require.Equal(t, "ab", contents(t, m.Kill()))
		require.ErrorIs(t, <-done, ErrGone)
	})
}

func TestGatherCopiesSpansOrGivesUp(t *testing.T) {
	m := New()
	require.NoError(t, vfs.Replace(m, "/f", []byte("0123456789")))
	opened, err := m.Open("/f", false)
	require.NoError(t, err)
	mapped, into := opened.(vfs.Gatherer), make([]byte, 5)
	spans := []vfs.Span{{At: 1, Bytes: 2}, {At: 7, Bytes: 3}}
	require.True(t, mapped.Gather(into, spans))
	require.Equal(t, "12789", string(into))
	require.False(t, mapped.Gather(into, []vfs.Span{{At: 8, Bytes: 3}}), "past the end")
	require.NoError(t, m.FailPage("/f", 0))
	require.False(t, mapped.Gather(into, spans), "a bad page")
}
