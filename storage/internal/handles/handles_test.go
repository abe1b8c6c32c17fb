package handles

import (
	"fmt"
	"io/fs"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/storage/vfs"
	"github.com/troupemq/troupe/storage/vfs/memfs"
)

type countingFS struct {
	vfs.FS
	open atomic.Int32
}

type countedFile struct {
	vfs.File
	fsys *countingFS
}

func (c *countingFS) Open(path string, create bool) (vfs.File, error) {
	file, err := c.FS.Open(path, create)
	if err != nil {
		return nil, err
	}
	c.open.Add(1)
	return countedFile{file, c}, nil
}

func (f countedFile) Close() error {
	f.fsys.open.Add(-1)
	return f.File.Close()
}

func TestManyUsersStayUnderTheLimitAndNeverGetAClosedFile(t *testing.T) {
	fsys := &countingFS{FS: memfs.New()}
	cache := New(fsys, 3)
	var users sync.WaitGroup
	for seed := range uint64(8) {
		users.Go(func() {
			rng := rand.New(rand.NewPCG(seed, 0))
			for range 2000 {
				switch path := fmt.Sprint(rng.IntN(10)); rng.IntN(10) {
				case 0:
					assert.NoError(t, cache.Remove(path))
				case 1:
					assert.ErrorIs(t, cache.With("missing", false, vfs.File.Sync), fs.ErrNotExist)
				default:
					assert.NoError(t, cache.With(path, true, func(file vfs.File) error {
						assert.LessOrEqual(t, fsys.open.Load(), int32(3))
						return file.Sync()
					}))
				}
			}
		})
	}
	users.Wait()
	cache.Close()
	require.Zero(t, fsys.open.Load())
}

func TestCloseWaitsForBorrowersAndTurnsWaitersAway(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cache := New(memfs.New(), 1)
		held, err := cache.Get("a", true)
		require.NoError(t, err)
		waiter, closed := make(chan error, 1), make(chan struct{}, 1)
		go func() { waiter <- cache.With("b", true, vfs.File.Sync) }()
		synctest.Wait()
		go func() { cache.Close(); closed <- struct{}{} }()
		require.ErrorIs(t, <-waiter, ErrClosed)
		synctest.Wait()
		require.Empty(t, closed)
		held.Release()
		<-closed
	})
}

func TestAPanicWhileOpeningFreesThePlace(t *testing.T) {
	fsys := memfs.New()
	cache := New(fsys, 1)
	fsys.SetHook(func(memfs.Op, string) error { panic("injected") })
	require.Panics(t, func() { _, _ = cache.Get("a", true) })
	fsys.SetHook(nil)
	require.NoError(t, cache.With("a", true, vfs.File.Sync))
}
