// Package budget counts the memory that peers make a node hold, so that no load can take the node past
// the memory that it has. A node has one [Budget], with a [Share] for each kind of load.
//
// Whoever is about to hold memory for a peer takes it from a share first, and returns it afterwards.
// An actor must not block, so it refuses, or tries again later:
//
//	if !memory.Members.TryTake(bytes) {
//		return messages.Errorf(messages.Error_UNAVAILABLE, "%v", memory.Members.Full())
//	}
//	...
//	memory.Members.Return(bytes)
//
// A goroutine may wait instead, with [Share.Take].
//
// Three rules keep the shares from deadlock and from leaks:
//
//   - Take all that a job needs at once. Two jobs that each hold half and wait for the rest never end.
//   - Return what was taken on every path, a restart included. Where the bytes travel in a message
//     that may be dropped, use a [Lease].
//   - Do not let a peer keep memory by doing nothing. [Share.Wanted] says when others need it.
//
// The package only counts: it allocates nothing for its callers, and has no clock and no goroutine.
package budget

import (
	"sync"
	"sync/atomic"
)

const (
	// SmallBytes is the most that a small take has. Larger ones leave a part of each share
	// free, so that acknowledgements, heartbeats and ordinary messages pass while large ones wait.
	SmallBytes = 256 << 10
	// LargestBytes is the largest request or reply of any protocol. However little memory a node has,
	// the shares that those pass through have room for one.
	LargestBytes = 17 << 20

	// leastMemoryBytes is what a node with less memory is taken to have.
	leastMemoryBytes = 128 << 20
	// plentyBytes is what a node is taken to have if that is not known.
	plentyBytes = 1 << 40
)

// Budget is half of a node's memory, or a little more on a small node. The rest is for the store,
// and for garbage. Each share has a 32nd of the memory to itself, so no kind of load can starve another.
// What is left is common to all, and one share may have three quarters of that.
//
// It is safe for concurrent use.
type Budget struct {
	// Connections is what an open connection costs while it does nothing: stacks, buffers and tables.
	Connections *Share
	// Calls is the same for the open calls of the gRPC and HTTP ports.
	Calls *Share
	// Arriving is requests that are being read from a socket.
	Arriving *Share
	// Requests is sends that have been handed to the actors, and are not answered yet.
	Requests *Share
	// Waiting is pulls and pops that wait for messages, and the room in which a tool awaits a broker's answer.
	Waiting *Share
	// Replies is answers, from before their records are read until the peer has them.
	Replies *Share
	// Members is what clients announce and the node keeps while they stay: members, subscriptions and watches.
	Members *Share
	// Work is any other request until it is answered, and what it needs to be decoded or decompressed.
	Work *Share
	// Catalog is topics, queues and groups, with their offsets and routes. They stay until they are deleted, and
	// are part of the store. So this share has a fifth of the memory to itself, from the store's half.
	Catalog *Share

	// OnRefusal, if set before the budget is used, hears of each time that a share has no room. It must not block.
	OnRefusal func(*Share)

	commonBytes int64
	commonUsed  atomic.Int64

	// waiters counts those of all shares, which spares the usual Return the lock.
	waiters atomic.Int64
	mu      sync.Mutex
}

// New makes the budget of a node that has so much memory. 0 means plenty.
func New(memoryBytes int64) *Budget {
	if memoryBytes <= 0 {
		memoryBytes = plentyBytes
	}
	memoryBytes = min(max(memoryBytes, leastMemoryBytes), plentyBytes)
	b := new(Budget)
	leftBytes := memoryBytes / 2
	share := func(name string, moreBytes int64) *Share {
		s := &Share{budget: b, name: name, ownBytes: memoryBytes/32 + moreBytes, spareBytes: memoryBytes / 64}
		leftBytes -= s.ownBytes
		return s
	}
	b.Connections = share("connections", 0)
	b.Calls = share("gRPC and HTTP calls", 0)
	b.Arriving = share("arriving requests", LargestBytes)
	b.Requests = share("unanswered sends", LargestBytes)
	b.Waiting = share("waiting pulls", LargestBytes)
	b.Replies = share("unread replies", LargestBytes)
	b.Members = share("members and subscriptions", 0)
	b.Work = share("requests under way", 0)
	b.Catalog = &Share{budget: b, name: "topics and groups", ownBytes: memoryBytes / 5}
	b.commonBytes = max(leftBytes, memoryBytes/8)
	return b
}

// Shares lists the shares.
func (b *Budget) Shares() []*Share {
	return []*Share{b.Connections, b.Calls, b.Arriving, b.Requests, b.Waiting, b.Replies, b.Members, b.Work, b.Catalog}
}
