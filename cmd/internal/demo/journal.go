package demo

import (
	"context"
	"log/slog"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/troupemq/troupe/storage/vfs/memfs"
)

// quoted are the attributes that say what a line of the log is about. Stacks are left out.
var quoted = []string{"actor", "panic", "error", "reason", "where", "problem"}

// serials make the ids of actors unique, and tell a reader nothing.
var serials = regexp.MustCompile(`^\$[^/]+/|\$[^/]+`)

// journal is the brokers' log. It quotes each kind of line once in an act.
type journal struct {
	*book
	node string
}

type book struct {
	screen *Screen
	mu     sync.Mutex
	muted  bool
	// said has the lines of this act, by node and message.
	said map[[2]string]string
}

func newJournal(screen *Screen) *journal {
	return &journal{book: &book{screen: screen, muted: true, said: map[[2]string]string{}}}
}

func (*journal) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelInfo }
func (j *journal) WithGroup(string) slog.Handler                  { return j }

func (j *journal) WithAttrs(attrs []slog.Attr) slog.Handler {
	if i := slices.IndexFunc(attrs, func(attr slog.Attr) bool { return attr.Key == "node" }); i >= 0 {
		return &journal{j.book, attrs[i].Value.String()}
	}
	return j
}

func (j *journal) Handle(_ context.Context, record slog.Record) error {
	text := j.node + ": " + record.Message
	record.Attrs(func(attr slog.Attr) bool {
		if slices.Contains(quoted, attr.Key) {
			text += ": " + serials.ReplaceAllString(attr.Value.String(), "")
		}
		return true
	})
	if strings.Contains(text, memfs.ErrGone.Error()) { // a killed node's actors take a moment to stop
		return nil
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if key := [2]string{j.node, record.Message}; j.said[key] == "" && !j.muted {
		j.said[key] = text
		j.screen.quote(text)
	}
	return nil
}

func (b *book) mute(muted bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.muted = muted
}

// forget begins an act.
func (b *book) forget() {
	b.mu.Lock()
	defer b.mu.Unlock()
	clear(b.said)
}

// has reports whether a line of this act has some words.
func (b *book) has(words string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, text := range b.said {
		if strings.Contains(text, words) {
			return true
		}
	}
	return false
}
