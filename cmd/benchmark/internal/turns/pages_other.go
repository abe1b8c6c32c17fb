//go:build !linux

package turns

// touchFreeMemory has nothing to do, since the benchmarks run only on Linux.
func touchFreeMemory(int) error { return nil }
