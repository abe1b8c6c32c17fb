//go:build !linux

package process

import "syscall"

// endWithParent asks for nothing: only Linux can tie a process's life to its parent's.
func endWithParent() *syscall.SysProcAttr { return nil }
