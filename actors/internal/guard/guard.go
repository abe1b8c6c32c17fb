// Package guard turns a panic into an error, for work whose caller knows how to go on.
package guard

import (
	"fmt"
	"log/slog"
	"runtime/debug"
)

// Run returns the work's error. A panic is logged with its stack, under the actor's name, and returned too.
func Run(log *slog.Logger, name string, work func() error) (err error) {
	defer func() {
		if reason := recover(); reason != nil {
			log.Error("an actor's work panicked", "actor", name, "panic", fmt.Sprint(reason), "stack", string(debug.Stack()))
			err = fmt.Errorf("%s failed: %v", name, reason)
		}
	}()
	return work()
}
