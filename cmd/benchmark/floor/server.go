//go:build linux

package main

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"strconv"
	"sync"
)

const (
	// readBufferBytes holds all that a connection has in flight, and is the largest frame.
	readBufferBytes = 1 << 20
	// A frame begins with its length and its header's, in four bytes each. The first does not count itself.
	lengthBytes, prefixBytes = 4, 8
	// maxUnsyncedBatches is how many batches may wait for a sync before the connections stop reading.
	maxUnsyncedBatches = 1024
)

var errBadFrame = errors.New("not a frame with a JSON header, of up to 1 MiB")

// server appends the frames of all connections to one file.
type server struct {
	mu   sync.Mutex // guards file and end
	file io.Writer
	end  int64
	// unsynced takes the replies that must wait for a sync. It is nil if none must.
	unsynced chan replies
}

// replies answer one batch of frames.
type replies struct {
	to     io.Writer
	frames []byte
}

// serve makes each read of a connection a batch, with one write to the file and one to the client.
func (s *server) serve(conn io.ReadWriter) error {
	buffer, filled := make([]byte, readBufferBytes), 0
	var out []byte
	for {
		n, err := conn.Read(buffer[filled:])
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		filled += n
		batch, err := wholeFrames(buffer[:filled])
		if err != nil {
			return err
		}
		if len(batch) == 0 {
			continue
		}
		at, err := s.append(batch)
		if err != nil {
			return err
		}
		out = appendReplies(out[:0], batch, at)
		if s.unsynced != nil {
			s.unsynced <- replies{conn, bytes.Clone(out)}
		} else if _, err := conn.Write(out); err != nil {
			return err
		}
		filled = copy(buffer, buffer[len(batch):filled])
	}
}

func (s *server) append(batch []byte) (at int64, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	at = s.end
	n, err := s.file.Write(batch)
	s.end += int64(n)
	return at, err
}

// commit is the group commit: each sync covers all that was written while the last one ran.
func (s *server) commit(syncFile func() error) error {
	var covered []replies
	for first := range s.unsynced {
		covered = append(covered[:0], first)
		for range len(s.unsynced) {
			covered = append(covered, <-s.unsynced)
		}
		if err := syncFile(); err != nil {
			return err
		}
		for _, r := range covered {
			_, _ = r.to.Write(r.frames) // a client that has left needs no answer
		}
	}
	return nil
}

// lengths reads the prefix of a frame.
func lengths(frame []byte) (frameBytes, headerEnd int) {
	return lengthBytes + int(binary.BigEndian.Uint32(frame)), prefixBytes + int(binary.BigEndian.Uint32(frame[lengthBytes:]))
}

// wholeFrames is data without the unfinished frame at its end.
func wholeFrames(data []byte) ([]byte, error) {
	end := 0
	for len(data)-end >= prefixBytes {
		frameBytes, headerEnd := lengths(data[end:])
		if frameBytes > readBufferBytes || headerEnd > frameBytes {
			return nil, errBadFrame
		}
		if end+frameBytes > len(data) {
			break
		}
		end += frameBytes
	}
	return data[:end], nil
}

// appendReplies acknowledges each frame of a batch, which begins at a place in the file.
func appendReplies(out, batch []byte, at int64) []byte {
	for len(batch) > 0 {
		frameBytes, headerEnd := lengths(batch)
		start := len(out)
		out = append(out, make([]byte, prefixBytes)...)
		out = append(out, `{"code":0,"extFields":{"queueOffset":"`...)
		out = strconv.AppendInt(out, at, 10)
		out = append(out, `"},"flag":1,"opaque":`...)
		out = append(out, opaqueOf(batch[prefixBytes:headerEnd])...)
		out = append(out, '}')
		binary.BigEndian.PutUint32(out[start:], uint32(len(out)-start-lengthBytes))
		binary.BigEndian.PutUint32(out[start+lengthBytes:], uint32(len(out)-start-prefixBytes))
		batch, at = batch[frameBytes:], at+int64(frameBytes)
	}
	return out
}

// opaqueOf finds the digits that pair a reply with its request. Its key has no opening quote,
// since a search is quicker if it begins with a rare byte.
func opaqueOf(header []byte) []byte {
	_, rest, _ := bytes.Cut(header, []byte(`que":`))
	digits := 0
	for digits < len(rest) && '0' <= rest[digits] && rest[digits] <= '9' {
		digits++
	}
	return rest[:digits]
}
