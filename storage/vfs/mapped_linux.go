package vfs

import (
	"os"
	"runtime/debug"
	"slices"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// A mapping reaches past the file's end, so that a growing file is seldom mapped anew.
	mappingStep = 1 << 30
	// A mapping is given up after this long, so that page tables do not grow with the log.
	mappingLife = 10 * time.Second
)

var pageBytes = int64(os.Getpagesize())

// mapping is a file's pages, while they are being read.
type mapping struct {
	mu     sync.RWMutex
	bytes  []byte
	expiry *time.Timer
}

// Gather implements Gatherer. It touches only pages that are in memory, since a
// goroutine that waits for a page keeps its processor from all the others.
func (f *osFile) Gather(into []byte, spans []Span) bool {
	last := spans[len(spans)-1]
	from, to := spans[0].At&^(pageBytes-1), last.At+int64(last.Bytes)
	m := &f.mapping
	m.mu.RLock()
	if int64(len(m.bytes)) < to {
		m.mu.RUnlock()
		m.reach(f.File, to)
		m.mu.RLock()
	}
	defer m.mu.RUnlock()
	return int64(len(m.bytes)) >= to && inMemory(m.bytes[from:to]) && copySpans(into, m.bytes, spans)
}

func inMemory(pages []byte) bool {
	states := make([]byte, (int64(len(pages))+pageBytes-1)/pageBytes)
	_, _, errno := unix.Syscall(unix.SYS_MINCORE, uintptr(unsafe.Pointer(&pages[0])), uintptr(len(pages)), uintptr(unsafe.Pointer(&states[0])))
	return errno == 0 && !slices.ContainsFunc(states, func(state byte) bool { return state&1 == 0 })
}

// copySpans fails if the file is cut, or a page is dropped and cannot be read again, meanwhile.
func copySpans(into, file []byte, spans []Span) (copied bool) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() { copied = recover() == nil }()
	for _, span := range spans {
		into = into[copy(into[:span.Bytes], file[span.At:]):]
	}
	return true
}

// reach leaves the file unmapped if it fails.
func (m *mapping) reach(file *os.File, end int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	raw, err := file.SyscallConn()
	if err != nil || int64(len(m.bytes)) >= end {
		return
	}
	m.unmap()
	_ = raw.Control(func(fd uintptr) {
		m.bytes, err = unix.Mmap(int(fd), 0, int(end/mappingStep+1)*mappingStep, unix.PROT_READ, unix.MAP_SHARED)
		if err == nil {
			m.expiry = time.AfterFunc(mappingLife, m.release)
		}
	})
}

func (m *mapping) release() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.unmap()
}

func (m *mapping) unmap() {
	if m.bytes != nil {
		m.expiry.Stop()
		_ = unix.Munmap(m.bytes) // it fails only for what is not a mapping
		m.bytes = nil
	}
}
