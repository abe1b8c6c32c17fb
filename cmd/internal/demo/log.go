package demo

import (
	"context"
	"log/slog"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/troupemq/troupe/storage/vfs/memfs"
)

// quoted are the attributes that say what a line of the log is about. Stacks are left out.
var quoted = []string{"actor", "panic", "error", "reason", "where", "problem"}

// serials make the ids of actors unique, and tell a reader nothing.
var serials = regexp.MustCompile(`^\$[^/]+/|\$[^/]+`)

// logHandler shows the brokers' log on the screen. It quotes each kind of line once in a step.
type logHandler struct {
	*logState
	node string
}

// logState is what the handlers of all nodes share.
type logState struct {
	screen *Screen
	muted  atomic.Bool
	mu     sync.Mutex
	// lines has the lines of this step, by node and message.
	lines map[[2]string]string
}

func (*logHandler) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelInfo }
func (h *logHandler) WithGroup(string) slog.Handler                  { return h }

func (h *logHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	if i := slices.IndexFunc(attrs, func(attr slog.Attr) bool { return attr.Key == "node" }); i >= 0 {
		return &logHandler{h.logState, attrs[i].Value.String()}
	}
	return h
}

func (h *logHandler) Handle(_ context.Context, record slog.Record) error {
	text := h.node + ": " + record.Message
	record.Attrs(func(attr slog.Attr) bool {
		if slices.Contains(quoted, attr.Key) {
			text += ": " + serials.ReplaceAllString(attr.Value.String(), "")
		}
		return true
	})
	if strings.Contains(text, memfs.ErrGone.Error()) { // a killed node's actors take a moment to stop
		return nil
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if key := [2]string{h.node, record.Message}; h.lines[key] == "" && !h.muted.Load() {
		h.lines[key] = text
		h.screen.quote(text)
	}
	return nil
}

// reset begins a step.
func (s *logState) reset() {
	s.mu.Lock()
	defer s.mu.Unlock()
	clear(s.lines)
}

// has reports whether a line of this step has some words.
func (s *logState) has(words string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, text := range s.lines {
		if strings.Contains(text, words) {
			return true
		}
	}
	return false
}
