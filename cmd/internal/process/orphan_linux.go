package process

import "syscall"

// endWithParent keeps a test that panics or times out from leaving its servers running.
func endWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
