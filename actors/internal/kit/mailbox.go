package kit

import (
	"sync"

	"github.com/asynkron/protoactor-go/actor"
)

// mailbox makes a sender wait the moment until a spawn is complete. Protoactor lists a
// process before its mailbox can run, and our actors know each other's PIDs in advance.
type mailbox struct {
	actor.Mailbox
	spawning sync.WaitGroup
}

func newMailbox() *mailbox {
	m := &mailbox{Mailbox: actor.Unbounded()()}
	m.spawning.Add(1)
	return m
}

func (m *mailbox) Start() {
	m.Mailbox.Start()
	m.spawning.Done()
}

func (m *mailbox) PostUserMessage(message any) {
	m.spawning.Wait()
	m.Mailbox.PostUserMessage(message)
}
