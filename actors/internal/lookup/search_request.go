package lookup

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
)

// This file has the steps of a SearchMessages that run inside the actor.

// maxSearches bounds the searches that wait, since each has a copy of part of the ledger.
const maxSearches = 64

const noIndex = "this broker keeps no key index; set messageIndexEnable=true to look messages up by key"

// searchRequest is a SearchMessages with the state of the ledger that it goes by.
type searchRequest struct {
	*messages.SearchMessages
	unfinished *local.Unfinished
	patience   patience
}

// patience says whether a search waits for the key index.
type patience int

const (
	// hopeful: it is tried at once, since it may not need the index.
	hopeful patience = iota
	waits
	// waited: it goes on with what there is.
	waited
)

// beginSearch asks reput for the ledger's state, and then queues the search.
func (l *lookup) beginSearch(msg *messages.SearchMessages) {
	if l.countSearches() >= maxSearches {
		l.ctx.Respond(unavailable("%d searches are waiting already; try again later", maxSearches))
		return
	}
	r := &request{asker: l.ctx.Sender(), search: &searchRequest{SearchMessages: msg}}
	switch {
	case !l.view.Settings().KeyIndex:
		r.search.patience = waited
	case msg.LogOffset == nil:
		r.search.patience = waits
	}
	l.asking = append(l.asking, r)
	l.ctx.Ask(l.reput, &local.GetUnfinished{}, waitTimeout, func(answer proto.Message) {
		l.asking = slices.DeleteFunc(l.asking, func(other *request) bool { return other == r })
		unfinished, refusal := actorkit.As[*local.Unfinished](answer)
		if refusal != nil {
			l.ctx.Answer(r.asker, unavailable("%s", refusal.Text))
			return
		}
		r.search.unfinished, r.logOffset = unfinished, unfinished.LogOffset
		l.admit(r)
	})
}

func (l *lookup) countSearches() int {
	count := len(l.asking)
	for _, r := range l.waiting {
		if r.search != nil {
			count++
		}
	}
	return count
}

// indexGap says why the key index cannot answer all of a search. It is empty if it can.
func (l *lookup) indexGap(r *request) string {
	switch {
	case !l.view.Settings().KeyIndex:
		return noIndex
	case !l.covers(r.logOffset) || l.keys.OutdatedBytes() > 0:
		return l.progress().Text
	}
	return ""
}

// shouldWait reports whether an answer lacks what the index will soon know. The request may be nil.
func (s *searchRequest) shouldWait(answer proto.Message) bool {
	found, _ := answer.(*messages.Found)
	return s != nil && s.patience == hopeful && found.GetUnsearched() != ""
}

// newSearch gives a request the index as it is now.
func (l *lookup) newSearch(r *request) *search {
	s := &search{SearchMessages: r.search.SearchMessages, view: l.view, opened: l.view.Opened(), unfinished: r.search.unfinished, indexGap: l.indexGap(r)}
	if l.view.Settings().KeyIndex && l.covers(r.logOffset) {
		s.keys = l.keys
	}
	return s
}
