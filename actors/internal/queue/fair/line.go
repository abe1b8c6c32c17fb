package fair

import "slices"

// Party says whose work a turn is for. Clients take turns, and so do the streams of one client.
type Party struct{ Client, Stream string }

// line has the turns that wait. The zero value is empty.
type line struct {
	clients rota[rota[[]*Turn]]
}

func (l *line) empty() bool { return len(l.clients.order) == 0 }

// hasOthers reports whether a turn waits that is not of one party.
func (l *line) hasOthers(than Party) bool {
	streams := l.clients.members[than.Client]
	if streams == nil {
		return !l.empty()
	}
	return len(l.clients.order) > 1 || len(streams.order) > 1 || streams.order[0] != than.Stream
}

func (l *line) push(t *Turn) {
	turns := l.clients.join(t.party.Client).join(t.party.Stream)
	if t.Continues {
		*turns = slices.Insert(*turns, 0, t)
	} else {
		*turns = append(*turns, t)
	}
}

// pop takes the next turn from a line that is not empty.
func (l *line) pop() *Turn {
	streams := l.clients.first()
	turns := streams.first()
	t := (*turns)[0]
	(*turns)[0], *turns = nil, (*turns)[1:]
	streams.moveOn(len(*turns) > 0)
	l.clients.moveOn(len(streams.order) > 0)
	return t
}

// rota goes round its members, each of which has a T.
type rota[T any] struct {
	members map[string]*T
	order   []string
}

// join returns a member's T. One that is new comes last.
func (r *rota[T]) join(name string) *T {
	if r.members == nil {
		r.members = map[string]*T{}
	}
	if r.members[name] == nil {
		r.members[name] = new(T)
		r.order = append(r.order, name)
	}
	return r.members[name]
}

func (r *rota[T]) first() *T { return r.members[r.order[0]] }

// moveOn sends the first member to the back, or away.
func (r *rota[T]) moveOn(stays bool) {
	name := r.order[0]
	r.order = r.order[1:]
	if stays {
		r.order = append(r.order, name)
	} else {
		delete(r.members, name)
	}
}
