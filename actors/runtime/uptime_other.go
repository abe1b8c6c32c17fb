//go:build !linux

package runtime

import "time"

// sinceBoot is of use only with a boot id, which only Linux has.
func sinceBoot() time.Duration { return 0 }
