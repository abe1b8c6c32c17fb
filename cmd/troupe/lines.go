package main

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxLineBytes is far above a broker's usual limit on a body, so that it is the broker that refuses.
const maxLineBytes = 64 << 20

// line is a line of input that is not blank, or the reason why it could not be read.
type line struct {
	number int
	text   []byte
	err    error
}

// readLines delivers lines as they come, until the input ends or stop is closed.
func readLines(input io.Reader, stop <-chan struct{}) <-chan line {
	lines := make(chan line)
	deliver := func(l line) bool {
		select {
		case lines <- l:
			return true
		case <-stop:
			return false
		}
	}
	go func() {
		defer close(lines)
		scanner := bufio.NewScanner(withoutBOM(input))
		scanner.Buffer(nil, maxLineBytes)
		number := 1
		for ; scanner.Scan(); number++ {
			if len(bytes.TrimSpace(scanner.Bytes())) > 0 && !deliver(line{number: number, text: bytes.Clone(scanner.Bytes())}) {
				return
			}
		}
		if err := scanner.Err(); errors.Is(err, bufio.ErrTooLong) {
			deliver(line{number: number, err: fmt.Errorf("it is longer than %d MiB", maxLineBytes>>20)})
		} else if err != nil {
			deliver(line{number: number, err: err})
		}
	}()
	return lines
}

func withoutBOM(input io.Reader) io.Reader {
	buffered := bufio.NewReader(input)
	// The decoder waits for three bytes, which would hold back a typed line of one letter.
	if first, err := buffered.Peek(1); err == nil && first[0] < 0xEF {
		return buffered
	} else if errors.Is(err, io.EOF) {
		return bytes.NewReader(nil) // a terminal gives its end only once
	}
	return transform.NewReader(buffered, unicode.BOMOverride(transform.Nop))
}
