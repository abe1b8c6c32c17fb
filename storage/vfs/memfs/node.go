package memfs

import (
	"maps"
	"slices"
)

const sectorBytes = 512

// node is a file or a folder: what the cache shows, what the disk holds, and the
// unsynced steps from the second to the first.
type node struct {
	data, durableData []byte
	edits             []edit
	holder            *file // of the lock
	removed           bool

	names, durableNames naming
	namings             []naming
	// badPages are the places of those that cannot be read.
	badPages []int64
}

// naming gives names their nodes. As a step it is atomic, and nil removes a name.
type naming map[string]*node

func (step naming) applyTo(names naming) {
	for name, n := range step {
		names[name] = n
		if n == nil {
			delete(names, name)
		}
	}
}

// edit is a write or, with no data, a change of size to at.
type edit struct {
	at   int
	data []byte
}

func (e edit) resizes() bool { return e.data == nil }

func (e edit) applyTo(data []byte) []byte {
	data = append(data, make([]byte, max(0, e.at+len(e.data)-len(data)))...)
	if e.resizes() {
		return data[:e.at]
	}
	copy(data[e.at:], e.data)
	return data
}

func newDir() *node { return &node{names: naming{}, durableNames: naming{}} }

func (n *node) isDir() bool { return n.names != nil }

func (n *node) link(step naming) {
	step.applyTo(n.names)
	n.namings = append(n.namings, step)
}

func (n *node) walk(visit func(*node)) {
	visit(n)
	for _, child := range n.names {
		child.walk(visit)
	}
}

func (n *node) sync() error {
	for _, e := range n.edits {
		n.durableData = e.applyTo(n.durableData)
	}
	n.durableData, n.edits = edit{at: len(n.data)}.applyTo(n.durableData), nil
	return nil
}

func (n *node) dropWrites() {
	n.edits = slices.DeleteFunc(n.edits, func(e edit) bool { return !e.resizes() })
}

// afterPowerLoss asks survives about each unsynced step, in a fixed order.
func (n *node) afterPowerLoss(survives func() bool) *node {
	if n.isDir() {
		names := maps.Clone(n.durableNames)
		for _, step := range n.namings {
			if survives() {
				step.applyTo(names)
			}
		}
		for _, name := range slices.Sorted(maps.Keys(names)) {
			names[name] = names[name].afterPowerLoss(survives)
		}
		return &node{names: names, durableNames: maps.Clone(names)}
	}
	data := slices.Clone(n.durableData)
	for _, e := range n.edits {
		if e.resizes() && survives() {
			data = e.applyTo(data)
		}
		for at, rest := e.at, e.data; len(rest) > 0; {
			piece := rest[:min(len(rest), sectorBytes-at%sectorBytes)]
			if survives() {
				data = edit{at, piece}.applyTo(data)
			}
			at, rest = at+len(piece), rest[len(piece):]
		}
	}
	if len(n.data) > len(data) && survives() { // the size got there without the data
		data = edit{at: len(n.data)}.applyTo(data)
	}
	return &node{data: data, durableData: slices.Clone(data)}
}

func (n *node) clone(done map[*node]*node) *node {
	if n == nil || done[n] != nil {
		return done[n]
	}
	cloneNames := func(names naming) naming {
		names = maps.Clone(names)
		for name, child := range names {
			names[name] = child.clone(done)
		}
		return names
	}
	c := &node{data: slices.Clone(n.data), durableData: slices.Clone(n.durableData), edits: slices.Clone(n.edits)}
	done[n] = c
	c.names, c.durableNames = cloneNames(n.names), cloneNames(n.durableNames)
	for _, step := range n.namings {
		c.namings = append(c.namings, cloneNames(step))
	}
	return c
}
