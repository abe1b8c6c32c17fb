package grpcport

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// This file reads a connection's frames.

const (
	readBufferBytes = 32 << 10
	// maxBlockBytes bounds the frames of one call's headers. Up to that, too many cost only the call.
	maxBlockBytes    = 64 << 10
	frameHeaderBytes = 9
	headerTableBytes = 4096
)

var errCancelled = status.Error(codes.Canceled, "the client has cancelled the call")

// reader is the state of a connection's reading goroutine.
type reader struct {
	*conn
	decoder *hpack.Decoder
	// opening is the call whose headers are being read, and newestID the highest that the client has used.
	opening  opening
	newestID uint32
	// unstarted are the calls whose handlers have yet to start.
	unstarted []*call
	// owedBytes have been read, and not granted again to the connection.
	owedBytes int
}

func newReader(c *conn) *reader {
	r := &reader{conn: c}
	r.decoder = hpack.NewDecoder(headerTableBytes, func(field hpack.HeaderField) { r.opening.add(field, c.server.headerNames) })
	r.decoder.SetMaxStringLength(maxBlockBytes)
	return r
}

// readAll reads until the connection ends. Any fault in its frames ends it, and the client is told which.
func (r *reader) readAll() {
	err := r.readFrames()
	r.mu.Lock()
	if !r.closed {
		r.goAway(http2.ErrCodeProtocol, err.Error())
	}
	r.hangUp()
	r.mu.Unlock()
	r.startCalls() // they give back their memory
}

func (r *reader) readFrames() error {
	input := bufio.NewReaderSize(r, readBufferBytes)
	preface, err := input.Peek(len(http2.ClientPreface))
	if err != nil || string(preface) != http2.ClientPreface {
		return errors.New("the connection does not begin as HTTP/2 does")
	}
	_, _ = input.Discard(len(preface))
	framer := http2.NewFramer(io.Discard, input)
	framer.SetMaxReadFrameSize(frameBytes)
	framer.SetReuseFrames()
	for {
		frame, err := framer.ReadFrame()
		if err != nil {
			return err
		}
		if err := r.take(frame); err != nil {
			return err
		}
	}
}

// Read reads from the socket. It first starts the calls that have come, most of which have their request by now.
func (r *reader) Read(into []byte) (int, error) {
	r.startCalls()
	count, err := r.socket.Read(into)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.heardAt, r.pinged = time.Now(), false
	if err != nil {
		r.hangUp()
	}
	return count, err
}

func (r *reader) startCalls() {
	for _, c := range r.unstarted {
		r.server.start(c)
	}
	clear(r.unstarted)
	r.unstarted = r.unstarted[:0]
}

func (r *reader) take(frame http2.Frame) error {
	switch f := frame.(type) {
	case *http2.HeadersFrame:
		if f.StreamID%2 == 0 || f.StreamID <= r.newestID {
			return fmt.Errorf("stream %d cannot begin here", f.StreamID)
		}
		r.newestID, r.opening = f.StreamID, opening{id: f.StreamID, inputEnded: f.StreamEnded()}
		return r.takeHeaders(f.HeaderBlockFragment(), f.HeadersEnded())
	case *http2.ContinuationFrame:
		return r.takeHeaders(f.HeaderBlockFragment(), f.HeadersEnded())
	}
	r.lock()
	defer r.mu.Unlock()
	if r.closed {
		return errConnClosed
	}
	open := r.calls[frame.Header().StreamID]
	switch f := frame.(type) {
	case *http2.DataFrame:
		return r.takeData(f, open)
	case *http2.WindowUpdateFrame:
		r.takeWindow(f, open)
	case *http2.RSTStreamFrame:
		if open != nil {
			open.drop(errCancelled)
		}
	case *http2.SettingsFrame:
		return r.takeSettings(f)
	case *http2.PingFrame:
		if !f.IsAck() {
			_ = r.framer.WritePing(true, f.Data)
			r.flush()
		}
	}
	return nil
}

// lock takes mu once there is room for what a frame may be answered with. A client that does not read is thus not read.
func (r *reader) lock() {
	r.mu.Lock()
	for r.unsent.reaches(2*maxUnsentBytes) && !r.closed {
		r.flush()
		r.room.Wait()
	}
}

func (r *reader) takeHeaders(fragment []byte, last bool) error {
	r.opening.blockBytes += frameHeaderBytes + len(fragment)
	if r.opening.blockBytes > maxBlockBytes {
		return fmt.Errorf("the headers have more than %d bytes", maxBlockBytes)
	}
	if _, err := r.decoder.Write(fragment); err != nil || !last {
		return err
	}
	if err := r.decoder.Close(); err != nil {
		return err
	}
	r.lock()
	defer r.mu.Unlock()
	if r.closed || r.draining || len(r.calls) >= int(r.server.limits.Streams) {
		r.reset(r.opening.id, http2.ErrCodeRefusedStream)
		return nil
	}
	c := r.open(&r.opening)
	if c.failure == nil {
		r.unstarted = append(r.unstarted, c)
	}
	return nil
}

// takeData gives a frame to its call, which is nil if it is over.
func (r *reader) takeData(f *http2.DataFrame, open *call) error {
	r.owedBytes += int(f.Length)
	if r.owedBytes >= connectionWindowBytes/4 {
		r.grant(0, r.owedBytes)
		r.owedBytes = 0
	}
	if open == nil {
		return nil
	}
	if open.inputEnded || len(f.Data()) > open.inputWindow {
		return fmt.Errorf("stream %d has more data than it may", open.id)
	}
	if padding := int(f.Length) - len(f.Data()); padding > 0 {
		r.grant(open.id, padding)
	}
	r.memory.sending.Moved(len(f.Data()))
	open.addInput(f.Data(), f.StreamEnded())
	return nil
}

func (r *reader) takeWindow(f *http2.WindowUpdateFrame, open *call) {
	switch {
	case f.StreamID == 0:
		r.window += int64(f.Increment)
	case open != nil:
		open.credit += int64(f.Increment)
	}
	r.room.Broadcast()
}

func (r *reader) takeSettings(f *http2.SettingsFrame) error {
	if f.IsAck() {
		return nil
	}
	err := f.ForeachSetting(func(setting http2.Setting) error {
		switch setting.ID {
		case http2.SettingInitialWindowSize:
			r.streamWindow = int64(setting.Val)
		case http2.SettingHeaderTableSize:
			r.encoder.SetMaxDynamicTableSize(setting.Val)
		}
		return setting.Valid()
	})
	if err != nil {
		return err
	}
	_ = r.framer.WriteSettingsAck()
	r.flush()
	r.room.Broadcast()
	return nil
}
