//go:build !linux

package vfs

// Uncached returns fsys. Only on Linux does it read past the file cache.
func Uncached(fsys FS) FS { return fsys }

// mapping is used only on Linux.
type mapping struct{}

func (*mapping) release() {}
