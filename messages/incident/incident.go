// Package incident remembers a node's recent refusals that nobody may have noticed, so that the
// doctor can name them. A node has one [Log], to which its gateways and actors add:
//
//	incidents.Note(messages.Incident_NO_MEMORY, share.Name(), "")
//
// Peers choose much of the text, so both the rows and their lengths have limits.
package incident

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/troupemq/troupe/messages"
)

const (
	// MaxPerKind is how many incidents of one kind are told apart. One more counts all the others.
	MaxPerKind = 16
	// MaxTextBytes is what is kept of a subject, a request or a detail.
	MaxTextBytes = 400

	// An incident is forgotten this long after its last repeat.
	keptBriefly = 10 * time.Minute
	// A decision that came too late has left orders to put right, so it waits for a person to see it.
	keptLong = 24 * time.Hour
)

// Log is safe for concurrent use. A nil one remembers nothing.
type Log struct {
	now func() time.Time

	mu     sync.Mutex
	rows   map[messages.Incident_Kind]map[key]*row
	totals map[messages.Incident_Kind]int64
}

// key tells the incidents of one kind apart. The zero key is for those past the limit.
type key struct{ subject, request string }

type row struct {
	detail string
	count  int64
	last   time.Time
}

// NewLog makes a log that goes by a clock which never jumps.
func NewLog(now func() time.Time) *Log {
	return &Log{now: now, rows: map[messages.Incident_Kind]map[key]*row{}, totals: map[messages.Incident_Kind]int64{}}
}

// Client names a client as a subject. The id may be empty. The port is left out, since each connection has another.
func Client(id string, host netip.Addr) string {
	if id == "" {
		return host.Unmap().String()
	}
	return id + " (" + host.Unmap().String() + ")"
}

// Note counts an incident. [messages.Incident_Kind] says what its subject and its detail are.
func (l *Log) Note(kind messages.Incident_Kind, subject, detail string) {
	l.add(kind, key{subject: cut(subject)}, cut(detail))
}

// NoteUnsupported counts a request that a client has been told is not supported.
func (l *Log) NoteUnsupported(client, request, reason string) {
	l.add(messages.Incident_UNSUPPORTED_REQUEST, key{cut(client), cut(request)}, cut(reason))
}

func cut(text string) string { return text[:min(len(text), MaxTextBytes)] }

func (l *Log) add(kind messages.Incident_Kind, k key, detail string) {
	if l == nil {
		return
	}
	now := l.now()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.totals[kind]++
	if l.rows[kind] == nil {
		l.rows[kind] = map[key]*row{}
	}
	l.expire(kind, now)
	rows := l.rows[kind]
	if rows[k] == nil && len(rows) >= MaxPerKind {
		k, detail = key{}, ""
	}
	r := rows[k]
	if r == nil {
		r = new(row)
		rows[key{strings.Clone(k.subject), strings.Clone(k.request)}] = r // a part of a text would keep all of it
	}
	if r.detail != detail {
		r.detail = strings.Clone(detail)
	}
	r.count++
	r.last = now
}

func (l *Log) expire(kind messages.Incident_Kind, now time.Time) {
	kept := keptBriefly
	if kind == messages.Incident_COMMIT_AFTER_ROLLBACK || kind == messages.Incident_ROLLBACK_AFTER_COMMIT {
		kept = keptLong
	}
	maps.DeleteFunc(l.rows[kind], func(_ key, r *row) bool { return now.Sub(r.last) > kept })
}

// Recent lists the incidents that are not forgotten yet.
func (l *Log) Recent() *messages.Incidents {
	recent := new(messages.Incidents)
	if l == nil {
		return recent
	}
	now := l.now()
	l.mu.Lock()
	defer l.mu.Unlock()
	for kind, rows := range l.rows {
		l.expire(kind, now)
		for k, r := range rows {
			recent.Incidents = append(recent.Incidents, &messages.Incident{Kind: kind, Subject: printable(k.subject), Request: printable(k.request),
				Detail: printable(r.detail), Count: r.count, AgoMs: max(now.Sub(r.last).Milliseconds(), 0)})
		}
	}
	slices.SortFunc(recent.Incidents, Compare)
	return recent
}

// Compare orders incidents by kind, subject and request. It gives 0 for two that are repeats of one.
func Compare(a, b *messages.Incident) int {
	return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Subject, b.Subject), cmp.Compare(a.Request, b.Request))
}

// printable makes a peer's text fit for a protobuf string and for a terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return '?'
		}
		return r
	}, text)
}

// Total counts the incidents of a kind since the start, forgotten or not.
func (l *Log) Total(kind messages.Incident_Kind) int64 {
	if l == nil {
		return 0
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.totals[kind]
}
