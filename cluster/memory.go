package cluster

import (
	"runtime/debug"

	"github.com/pbnjay/memory"
)

// memoryBytes is the machine's memory or, if that is less, the limit that Go's collector keeps to.
func memoryBytes() int64 { return min(int64(memory.TotalMemory()), debug.SetMemoryLimit(-1)) }
