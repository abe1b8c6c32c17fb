package grpccall

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"strconv"
	"strings"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

// Code is one of gRPC's status codes.
type Code int

const (
	OK                 Code = 0
	FailedPrecondition Code = 9
	Unimplemented      Code = 12
	Unavailable        Code = 14
)

// Metadata is what the dialling side says as it opens a call. The value of a key that ends in -bin may be any bytes.
type Metadata map[string]string

var errNoHTTP2 = errors.New("the peer does not speak HTTP/2")

// Dial opens a call to a method, such as /troupe.v1.Link/Open. It does not wait for the server.
func Dial(conn net.Conn, method string, metadata Metadata) (*Call, error) {
	c := newCall(conn, false, diallingWindowBytes)
	c.id = 1
	headers := []hpack.HeaderField{{Name: ":method", Value: "POST"}, {Name: ":scheme", Value: "http"}, {Name: ":path", Value: method},
		{Name: ":authority", Value: "troupe"}, {Name: "content-type", Value: "application/grpc+proto"}, {Name: "te", Value: "trailers"}}
	for key, value := range metadata {
		if strings.HasSuffix(key, "-bin") {
			value = base64.RawStdEncoding.EncodeToString([]byte(value))
		}
		headers = append(headers, hpack.HeaderField{Name: key, Value: value})
	}
	c.control.WriteString(http2.ClientPreface)
	c.addSettings(http2.Setting{ID: http2.SettingEnablePush})
	c.addHeaders(c.id, false, headers)
	return c, c.flush()
}

// NewServing takes a connection on which a peer will open the call.
func NewServing(conn net.Conn) *Call { return newCall(conn, true, ServingWindowBytes) }

// Accept waits for a call to a method. It refuses calls to others, and so does all later reading.
func (c *Call) Accept(method string) (Metadata, error) {
	c.method = method
	var preface [len(http2.ClientPreface)]byte
	if _, err := io.ReadFull(c.socket, preface[:]); err != nil {
		return nil, err
	}
	if string(preface[:]) != http2.ClientPreface {
		return nil, errNoHTTP2
	}
	c.mu.Lock()
	c.addSettings(http2.Setting{ID: http2.SettingMaxConcurrentStreams, Val: 1})
	c.mu.Unlock()
	if err := c.flush(); err != nil {
		return nil, err
	}
	for c.id == 0 {
		if err := c.readFrame(); err != nil {
			return nil, err
		}
	}
	return c.metadata, nil
}

// End says that this side sends no more. A server gives the call's status with that.
func (c *Call) End(code Code, text string) error {
	c.mu.Lock()
	if c.serving {
		c.addHeaders(c.id, true, statusHeaders(code, text))
	} else {
		_ = c.controlFramer.WriteData(c.id, true, nil)
	}
	c.mu.Unlock()
	return c.flush()
}

// onRequest takes the headers with which a peer opens a call.
func (c *Call) onRequest(request *http2.MetaHeadersFrame) error {
	return c.reply(func() {
		switch {
		case request.PseudoValue("path") != c.method:
			c.refuse(request, Unimplemented, "unknown method")
		case c.id != 0:
			c.refuse(request, FailedPrecondition, "a connection carries one link only")
		default:
			c.id, c.metadata, c.lastFrame = request.StreamID, metadataOf(request), request.StreamEnded()
			c.addHeaders(c.id, false, responseHeaders())
		}
	})
}

func (c *Call) refuse(request *http2.MetaHeadersFrame, code Code, text string) {
	c.addHeaders(request.StreamID, true, append(responseHeaders(), statusHeaders(code, text)...))
	_ = c.controlFramer.WriteRSTStream(request.StreamID, http2.ErrCodeNo)
}

// metadataOf leaves out a binary value that is not base64.
func metadataOf(request *http2.MetaHeadersFrame) Metadata {
	metadata := Metadata{}
	for _, field := range request.RegularFields() {
		if !strings.HasSuffix(field.Name, "-bin") {
			metadata[field.Name] = field.Value
		} else if value, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(field.Value, "=")); err == nil {
			metadata[field.Name] = string(value)
		}
	}
	return metadata
}

// statusIn reads a server's headers. It returns nil if the call goes on, and io.EOF if it has ended well.
func statusIn(response *http2.MetaHeadersFrame) error {
	fields := metadataOf(response)
	code, ended := fields["grpc-status"]
	switch status := response.PseudoValue("status"); {
	case code == strconv.Itoa(int(OK)):
		return io.EOF
	case ended:
		text, err := url.PathUnescape(fields["grpc-message"])
		if err != nil || text == "" {
			return fmt.Errorf("the peer has ended the call with gRPC status %.20q", code)
		}
		return errors.New(strings.ToValidUTF8(text, "?"))
	case status != "200":
		return fmt.Errorf("the peer answers with HTTP status %.20q", status)
	case response.StreamEnded():
		return io.ErrUnexpectedEOF
	}
	return nil
}

func responseHeaders() []hpack.HeaderField {
	return []hpack.HeaderField{{Name: ":status", Value: "200"}, {Name: "content-type", Value: "application/grpc+proto"}}
}

func statusHeaders(code Code, text string) []hpack.HeaderField {
	return []hpack.HeaderField{{Name: "grpc-status", Value: strconv.Itoa(int(code))}, {Name: "grpc-message", Value: url.PathEscape(text)}}
}

// addSettings and addHeaders add to c.control. Writing to a buffer does not fail.
func (c *Call) addSettings(own http2.Setting) {
	_ = c.controlFramer.WriteSettings(own,
		http2.Setting{ID: http2.SettingInitialWindowSize, Val: uint32(c.windowBytes)},
		http2.Setting{ID: http2.SettingMaxFrameSize, Val: maxDataBytes},
		http2.Setting{ID: http2.SettingMaxHeaderListSize, Val: maxOtherBytes})
	_ = c.controlFramer.WriteWindowUpdate(0, uint32(c.windowBytes-defaultWindowBytes))
}

func (c *Call) addHeaders(id uint32, last bool, headers []hpack.HeaderField) {
	var block bytes.Buffer
	encoder := hpack.NewEncoder(&block)
	encoder.SetMaxDynamicTableSize(0) // so no block depends on another
	for _, field := range headers {
		_ = encoder.WriteField(field)
	}
	_ = c.controlFramer.WriteHeaders(http2.HeadersFrameParam{StreamID: id, BlockFragment: block.Bytes(), EndHeaders: true, EndStream: last})
}
