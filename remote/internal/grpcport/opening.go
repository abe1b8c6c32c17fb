package grpcport

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http2/hpack"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// This file makes a call from its headers.

const (
	contentType = "application/grpc"
	// longestTimeout stands for any longer one.
	longestTimeout = 365 * 24 * time.Hour
)

var timeoutUnits = map[byte]time.Duration{
	'H': time.Hour, 'M': time.Minute, 'S': time.Second, 'm': time.Millisecond, 'u': time.Microsecond, 'n': time.Nanosecond,
}

// opening is what a call's headers have said so far.
type opening struct {
	id         uint32
	inputEnded bool
	// blockBytes counts the frames, and fieldBytes the headers once they are decoded.
	blockBytes, fieldBytes     int
	path, contentType, timeout string
	// headers has a value for each of the server's headerNames, or is nil.
	headers []string
}

func (o *opening) add(field hpack.HeaderField, headerNames []string) {
	o.fieldBytes += int(field.Size())
	switch field.Name {
	case ":path":
		o.path = field.Value
	case "content-type":
		o.contentType = field.Value
	case "grpc-timeout":
		o.timeout = field.Value
	default:
		if at := slices.Index(headerNames, field.Name); at >= 0 {
			if o.headers == nil {
				o.headers = make([]string, len(headerNames))
			}
			o.headers[at] = field.Value
		}
	}
}

// open makes a call. One that is refused is over at once, and needs no handler.
func (c *conn) open(o *opening) *call {
	limits := &c.server.limits
	opened := &call{conn: c, id: o.id, method: c.server.methods[o.path], inputEnded: o.inputEnded, inputWindow: windowBytes}
	opened.arrived.L = &c.mu
	opened.ctx.origin = Origin{Peer: c.remote, Method: o.path, Names: c.server.headerNames, Values: o.headers}
	opened.ctx.Context, opened.cancel = context.WithCancel(context.Background())
	c.lastID, c.calls[o.id] = o.id, opened

	timeout, readable := parseTimeout(o.timeout)
	switch {
	case o.fieldBytes > int(limits.HeaderBytes):
		opened.finish(status.Errorf(codes.ResourceExhausted, "the headers have %d bytes, and the limit is %d", o.fieldBytes, limits.HeaderBytes))
	case !strings.HasPrefix(o.contentType, contentType):
		opened.finish(status.Errorf(codes.InvalidArgument, "this port serves only the content type %s", contentType))
	case opened.method == nil:
		opened.finish(opened.unsupported(fmt.Sprintf("the method %.200q is not supported", o.path)))
	case !readable:
		opened.finish(status.Errorf(codes.InvalidArgument, "the grpc-timeout %.20q is malformed", o.timeout))
	case !opened.holdSmall(callBytes):
		opened.finish(errBusy)
	default:
		if o.timeout != "" {
			opened.ctx.deadline = c.heardAt.Add(timeout)
			c.sweepBy(opened.ctx.deadline)
		}
		if !opened.method.streams {
			opened.limitArrival()
		}
	}
	return opened
}

// unsupported is the status of a call that the port itself cannot serve.
func (c *call) unsupported(reason string) error {
	if note := c.conn.server.OnUnsupported; note != nil {
		note(&c.ctx.origin, reason)
	}
	return status.Error(codes.Unimplemented, reason)
}

// parseTimeout reads digits and a unit, such as "2500m". No text is no timeout.
func parseTimeout(text string) (timeout time.Duration, readable bool) {
	if text == "" {
		return 0, true
	}
	unit, known := timeoutUnits[text[len(text)-1]]
	count, err := strconv.ParseUint(text[:len(text)-1], 10, 32)
	if !known || err != nil {
		return 0, false
	}
	return time.Duration(min(count, uint64(longestTimeout/unit))) * unit, true
}
