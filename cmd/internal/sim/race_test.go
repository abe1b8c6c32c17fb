//go:build race

package sim_test

// The race detector makes everything five times slower, so the sweeps take a smaller sample.
func init() { *seeds, *panicShare = 1, 56 }
