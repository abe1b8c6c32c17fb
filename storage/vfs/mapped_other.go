//go:build !linux

package vfs

// mapping is used only on Linux.
type mapping struct{}

func (*mapping) release() {}
