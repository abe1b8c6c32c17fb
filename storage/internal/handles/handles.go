// Package handles opens files lazily and keeps a bounded number of them open.
package handles

import (
	"container/list"
	"errors"
	"sync"

	"github.com/troupemq/troupe/storage/vfs"
)

var ErrClosed = errors.New("the store is closed")

// Cache is safe for concurrent use. Its limit also bounds the files in use at
// once, and with that the threads that a stalled disk can hold.
type Cache struct {
	fsys  vfs.FS
	limit int

	mu      sync.Mutex
	changed sync.Cond
	byPath  map[string]*Handle
	idle    list.List // of *Handle, longest unused first
	count   int       // handles open or being opened, forgotten ones included
	closed  bool
}

// Handle is a borrowed file.
type Handle struct {
	vfs.File
	cache     *Cache
	path      string
	users     int
	idleAt    *list.Element
	forgotten bool
}

// New makes a cache that keeps at most limit files open.
func New(fsys vfs.FS, limit int) *Cache {
	c := &Cache{fsys: fsys, limit: limit, byPath: map[string]*Handle{}}
	c.changed.L = &c.mu
	return c
}

// Get borrows a file until Release. A goroutine borrows one at a time from a cache.
func (c *Cache) Get(path string, create bool) (*Handle, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for {
		h := c.byPath[path]
		switch {
		case c.closed:
			return nil, ErrClosed
		case h != nil && h.File != nil:
			h.users++
			if h.idleAt != nil {
				c.idle.Remove(h.idleAt)
				h.idleAt = nil
			}
			return h, nil
		case h == nil && c.count < c.limit:
			return c.open(path, create)
		case h == nil && c.idle.Len() > 0:
			c.drop(c.idle.Front().Value.(*Handle))
		default:
			c.changed.Wait()
		}
	}
}

// open lets go of the lock meanwhile, so that a slow disk holds up only those who need it.
func (c *Cache) open(path string, create bool) (*Handle, error) {
	h := &Handle{cache: c, path: path, users: 1}
	c.byPath[path] = h
	c.count++
	c.mu.Unlock()
	var file vfs.File
	defer func() {
		c.mu.Lock()
		h.File = file
		if file == nil {
			c.drop(h)
		}
		c.changed.Broadcast()
	}()
	file, err := c.fsys.Open(path, create)
	if err != nil {
		return nil, err
	}
	return h, nil
}

func (c *Cache) drop(h *Handle) {
	if !h.forgotten {
		delete(c.byPath, h.path)
	}
	if h.idleAt != nil {
		c.idle.Remove(h.idleAt)
	}
	if h.File != nil {
		_ = h.Close() // what must be durable is synced, and a sync reports its own errors
	}
	c.count--
}

// Release gives the file back.
func (h *Handle) Release() {
	c := h.cache
	c.mu.Lock()
	defer c.mu.Unlock()
	h.users--
	if h.users > 0 {
		return
	}
	if h.forgotten || c.closed {
		c.drop(h)
	} else {
		h.idleAt = c.idle.PushBack(h)
	}
	c.changed.Broadcast()
}

// With borrows a file for one call.
func (c *Cache) With(path string, create bool, use func(vfs.File) error) error {
	h, err := c.Get(path, create)
	if err != nil {
		return err
	}
	defer h.Release()
	return use(h.File)
}

// Write borrows a file for one write.
func (c *Cache) Write(path string, create bool, data []byte, at int64) error {
	return c.With(path, create, func(file vfs.File) error {
		_, err := file.WriteAt(data, at)
		return err
	})
}

// Remove deletes a file. Those who have borrowed it may finish.
func (c *Cache) Remove(path string) error {
	c.Forget(path)
	return c.fsys.RemoveAll(path)
}

// Forget makes the next Get open the path afresh.
func (c *Cache) Forget(path string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if h := c.byPath[path]; h != nil && h.users == 0 {
		c.drop(h)
	} else if h != nil {
		h.forgotten = true
		delete(c.byPath, path)
	}
}

// Close waits until every file is given back, so nothing is written after it returns.
func (c *Cache) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	c.changed.Broadcast()
	for c.idle.Len() > 0 {
		c.drop(c.idle.Front().Value.(*Handle))
	}
	for c.count > 0 {
		c.changed.Wait()
	}
}
