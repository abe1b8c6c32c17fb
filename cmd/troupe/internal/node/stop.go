package node

import (
	"context"
	"os"
	"os/signal"
	"syscall"
)

// stopOrders are the signals to a running node. The first has it stop, the second has it
// wait for clients no longer, and the third ends the process at once.
type stopOrders struct {
	asked, hurried context.Context
	// atOnce gives the first two orders.
	atOnce context.CancelFunc
}

// awaitStop takes a context that ends with the first signal.
func awaitStop(signalled context.Context) *stopOrders {
	hurried, atOnce := context.WithCancel(context.WithoutCancel(signalled))
	asked, ask := context.WithCancel(signalled)
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		for range cap(signals) {
			select {
			case <-signals:
			case <-hurried.Done():
			}
		}
		signal.Stop(signals)
		ask()
		atOnce()
	}()
	return &stopOrders{asked, hurried, atOnce}
}
