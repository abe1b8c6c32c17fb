//go:build race

package stage_test

// The race detector makes everything five times slower, so the sweeps take a smaller sample.
func init() { *seeds, *panicShare = 1, 56 }
