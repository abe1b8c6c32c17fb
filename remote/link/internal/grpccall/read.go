package grpccall

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"golang.org/x/net/http2"
)

var (
	errConnectionClosed = errors.New("the peer closed the connection")
	errBadPadding       = errors.New("a frame's padding is longer than the frame")
)

// input is the part of a Call that belongs to its reader.
type input struct {
	socket *bufio.Reader
	framer *http2.Framer
	// These are set on the serving side only.
	method   string
	metadata Metadata

	// greeted: the peer's first frame has come.
	greeted bool
	// What is unread of the current DATA frame, and whether the peer sends none after it.
	dataLeft, padding int
	lastFrame         bool
	// The window is opened again each time a quarter of it is used.
	windowBytes, usedBytes int
	prefix                 [prefixBytes]byte
}

// Next begins the next message and returns its length. The caller then reads exactly that much.
// It returns io.EOF if the peer has ended its side well.
func (c *Call) Next() (length int, err error) {
	if _, err := io.ReadFull(c, c.prefix[:]); err != nil {
		return 0, err
	}
	if c.prefix[0] != 0 {
		return 0, errors.New("the peer compresses its messages")
	}
	return int(binary.BigEndian.Uint32(c.prefix[1:])), nil
}

// Read reads the call's data, wherever the peer has cut it into frames.
func (c *Call) Read(p []byte) (int, error) {
	if err := c.awaitData(); err != nil {
		return 0, err
	}
	n, err := c.socket.Read(p[:min(len(p), c.dataLeft)])
	c.dataLeft -= n
	return n, c.broken(err)
}

// ReadByte is Read for one byte.
func (c *Call) ReadByte() (byte, error) {
	if err := c.awaitData(); err != nil {
		return 0, err
	}
	c.dataLeft--
	b, err := c.socket.ReadByte()
	return b, c.broken(err)
}

// Linger discards what the peer still sends, until the connection ends. Closing
// a socket with unread bytes would discard answers that the peer has not read.
func (c *Call) Linger() {
	for c.readFrame() == nil {
	}
}

func (c *Call) awaitData() error {
	for c.dataLeft == 0 {
		if c.lastFrame {
			return io.EOF
		}
		if err := c.readFrame(); err != nil {
			return err
		}
	}
	return nil
}

// broken takes an error of the connection, which ends the writing too. It keeps io.EOF for the call's own end.
func (c *Call) broken(err error) error {
	if err == nil {
		return nil
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = errConnectionClosed
	}
	if !c.greeted && !c.serving {
		err = fmt.Errorf("no link is served there: %w", err)
	}
	c.fail(err)
	return err
}

// readFrame passes over what is left of the last frame, and handles the next. It leaves the call's data to Read.
func (c *Call) readFrame() error {
	_, err := c.socket.Discard(c.dataLeft + c.padding)
	if err != nil {
		return c.broken(err)
	}
	c.dataLeft, c.padding = 0, 0
	c.framer.SetMaxReadFrameSize(maxDataBytes)
	header, err := c.framer.ReadFrameHeader()
	switch {
	case !c.greeted && (errors.Is(err, http2.ErrFrameTooLarge) || err == nil && header.Type != http2.FrameSettings):
		return c.broken(errNoHTTP2)
	case err != nil:
		return c.broken(err)
	case header.Type == http2.FrameData:
		return c.broken(c.beginData(header))
	case header.Length > maxOtherBytes:
		return c.broken(http2.ErrFrameTooLarge)
	}
	c.greeted = true
	c.framer.SetMaxReadFrameSize(maxOtherBytes) // for the frames that continue headers
	frame, err := c.framer.ReadFrameForHeader(header)
	if err != nil {
		return c.broken(err)
	}
	if headers, ok := frame.(*http2.MetaHeadersFrame); ok && !c.serving {
		return c.onResponse(headers)
	}
	return c.broken(c.onControl(frame))
}

func (c *Call) beginData(header http2.FrameHeader) error {
	length := int(header.Length)
	if err := c.useWindow(length); err != nil {
		return err
	}
	if c.id == 0 || header.StreamID != c.id { // of a call that was refused
		c.padding = length
		return nil
	}
	if header.Flags.Has(http2.FlagDataPadded) {
		padding, err := c.socket.ReadByte()
		if err != nil {
			return err
		}
		if int(padding) >= length {
			return errBadPadding
		}
		c.padding, length = int(padding), length-1-int(padding)
	}
	c.dataLeft, c.lastFrame = length, header.Flags.Has(http2.FlagDataEndStream)
	return nil
}

func (c *Call) useWindow(bytes int) error {
	c.usedBytes += bytes
	if c.usedBytes < c.windowBytes/4 {
		return nil
	}
	used := uint32(c.usedBytes)
	c.usedBytes = 0
	return c.reply(func() {
		_ = c.controlFramer.WriteWindowUpdate(0, used)
		if c.id != 0 {
			_ = c.controlFramer.WriteWindowUpdate(c.id, used)
		}
	})
}

func (c *Call) onResponse(headers *http2.MetaHeadersFrame) error {
	err := statusIn(headers)
	if err != nil {
		c.fail(err)
	}
	return err
}

// onControl handles any frame but data and a server's headers.
func (c *Call) onControl(frame http2.Frame) error {
	switch f := frame.(type) {
	case *http2.MetaHeadersFrame:
		if f.StreamID != c.id {
			return c.onRequest(f)
		}
		c.lastFrame = true
	case *http2.SettingsFrame:
		if !f.IsAck() {
			return c.onSettings(f)
		}
	case *http2.WindowUpdateFrame:
		c.openWindow(f.StreamID, int(f.Increment))
	case *http2.PingFrame:
		if !f.IsAck() {
			return c.reply(func() { _ = c.controlFramer.WritePing(true, f.Data) })
		}
	case *http2.RSTStreamFrame:
		if f.StreamID == c.id && !c.lastFrame {
			return fmt.Errorf("the peer has reset the call: %v", f.ErrCode)
		}
	case *http2.GoAwayFrame: // one that lets the call go on comes from a proxy that is being drained
		if f.ErrCode != http2.ErrCodeNo || !c.serving && f.LastStreamID < c.id {
			return fmt.Errorf("the peer is closing the connection: %v", f.ErrCode)
		}
	}
	return nil
}

func (c *Call) onSettings(settings *http2.SettingsFrame) error {
	if err := settings.ForeachSetting(http2.Setting.Valid); err != nil {
		return err
	}
	return c.reply(func() {
		if window, set := settings.Value(http2.SettingInitialWindowSize); set {
			c.callWindow += int(window) - c.initialWindow
			c.initialWindow = int(window)
		}
		if frameBytes, set := settings.Value(http2.SettingMaxFrameSize); set {
			c.frameBytes = int(frameBytes)
		}
		c.changed.Broadcast()
		_ = c.controlFramer.WriteSettingsAck()
	})
}

func (c *Call) openWindow(id uint32, bytes int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch id {
	case 0:
		c.connWindow += bytes
	case c.id:
		c.callWindow += bytes
	}
	c.changed.Broadcast()
}
