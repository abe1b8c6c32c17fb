package demo

import (
	"fmt"
	"io"
	"strings"
	"sync"
	"time"
	"unicode/utf8"
)

const (
	frameTime   = 100 * time.Millisecond
	pipeColumns = 100
)

// tone is a terminal's code for a colour or a weight.
type tone string

const (
	plain   tone = ""
	strong  tone = "1"
	faint   tone = "2"
	bad     tone = "1;31"
	good    tone = "32"
	notable tone = "33"
	flash   tone = "1;7;31"
)

type span struct {
	text string
	tone tone
}

type line []span

func (l line) width() (width int) {
	for _, s := range l {
		width += utf8.RuneCountInString(s.text)
	}
	return width
}

// cut returns as much of the line as fits.
func (l line) cut(width int) (kept line) {
	for _, s := range l {
		runes := []rune(s.text)
		runes = runes[:min(len(runes), max(width, 0))]
		kept, width = append(kept, span{string(runes), s.tone}), width-len(runes)
	}
	return kept
}

// Screen prints what happens, in lines that stay. On a terminal, a live panel follows the last of them.
type Screen struct {
	Out io.Writer
	// Size is that of the terminal, and nil for a pipe.
	Size   func() (columns, rows int)
	Colour bool

	mu    sync.Mutex
	began time.Time
	panel []line
	// drawn is how many of the terminal's rows the panel has now.
	drawn int
}

func (s *Screen) columns() int {
	if s.Size == nil {
		return pipeColumns
	}
	columns, _ := s.Size()
	return columns - 1
}

func (s *Screen) begin(title, description string) {
	s.began = time.Now()
	s.print(line{{title, strong}})
	for _, text := range wrap(description, s.columns()) {
		s.print(line{{text, plain}})
	}
}

// fault says what is done to a broker.
func (s *Screen) fault(format string, args ...any) {
	s.print(nil)
	s.tell(span{fmt.Sprintf("%5.1fs ", time.Since(s.began).Seconds()), faint}, span{"✗ ", bad}, span{fmt.Sprintf(format, args...), strong})
}

// action says that a fault is taken away, or what else is done.
func (s *Screen) action(format string, args ...any) {
	s.under("→ ", plain, fmt.Sprintf(format, args...))
}

// healed says what the broker has done about it.
func (s *Screen) healed(format string, args ...any) {
	s.under("✓ ", good, fmt.Sprintf(format, args...))
}

// quote shows a broker's own words.
func (s *Screen) quote(text string) { s.under("│ ", faint, text) }

func (s *Screen) under(mark string, tone tone, text string) {
	s.tell(span{strings.Repeat(" ", 7), plain}, span{mark, tone}, span{text, tone})
}

func (s *Screen) tell(margin, mark, said span) {
	var lines []line
	for _, text := range wrap(said.text, s.columns()-line{margin, mark}.width()) {
		lines = append(lines, line{margin, mark, {text, said.tone}})
		margin.text = strings.Repeat(" ", len(margin.text))
		if mark.tone != faint {
			mark.text = "  "
		}
	}
	s.print(lines...)
}

func wrap(text string, width int) (lines []string) {
	for word := range strings.FieldsSeq(text) {
		if last := len(lines) - 1; last >= 0 && utf8.RuneCountInString(lines[last]+" "+word) <= width {
			lines[last] += " " + word
		} else {
			lines = append(lines, word)
		}
	}
	return lines
}

func (s *Screen) print(lines ...line) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.draw(lines)
}

// draw writes over the old panel in one piece, so that nothing flickers.
func (s *Screen) draw(lines []line) {
	var frame strings.Builder
	if s.drawn > 0 {
		fmt.Fprintf(&frame, "\r\x1b[%dA", s.drawn)
	}
	for _, l := range append(lines, s.panel...) {
		for i, piece := range l {
			if i == len(l)-1 {
				piece.text = strings.TrimRight(piece.text, " ")
			}
			if s.Colour && piece.tone != plain {
				piece.text = "\x1b[" + string(piece.tone) + "m" + piece.text + "\x1b[0m"
			}
			frame.WriteString(piece.text)
		}
		if s.drawn > 0 {
			frame.WriteString("\x1b[K")
		}
		frame.WriteByte('\n')
	}
	if s.drawn > 0 {
		frame.WriteString("\x1b[J")
	}
	s.drawn = len(s.panel)
	_, _ = io.WriteString(s.Out, frame.String()) // the exit code has the verdict, even if nobody reads on
}

// animate keeps the panel up to date on a terminal, until stop takes it away.
func (s *Screen) animate(panel func(columns int) []line) (stop func()) {
	if s.Size == nil {
		return func() {}
	}
	show := func(lines []line) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.panel = lines
		s.draw(nil)
	}
	var running sync.WaitGroup
	done, frames := make(chan struct{}), time.NewTicker(frameTime)
	running.Go(func() {
		for {
			// The cursor can return neither over a line that wraps, nor above the top.
			columns, rows := s.Size()
			lines := panel(columns - 1)
			lines = lines[:min(len(lines), max(rows-2, 0))]
			for i := range lines {
				lines[i] = lines[i].cut(columns - 1)
			}
			show(lines)
			select {
			case <-frames.C:
			case <-done:
				return
			}
		}
	})
	return func() {
		close(done)
		running.Wait()
		frames.Stop()
		show(nil)
	}
}
