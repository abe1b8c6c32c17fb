package grpcport

import (
	"context"
	"net"
	"slices"
	"time"
)

// Origin is where a call comes from, and what its headers say.
type Origin struct {
	// Peer is the address that ServeConn was given.
	Peer net.Addr
	// Method is the call's path, as /package.Service/Name.
	Method string
	// Names are the headers that New was given. Values has one for each, or is nil.
	Names, Values []string
}

// Header returns the value for one of Names. It is empty if the call lacks that header.
func (o *Origin) Header(name string) string {
	if o.Values == nil {
		return ""
	}
	return o.Values[slices.Index(o.Names, name)]
}

// callContext ends with its call. The connection watches the deadline, so that a call needs no timer.
type callContext struct {
	context.Context
	origin   Origin
	deadline time.Time
}

type originKey struct{}

// OriginOf takes the context of a handler.
func OriginOf(ctx context.Context) *Origin { return ctx.Value(originKey{}).(*Origin) }

// WithOrigin makes a context with which a handler can be called directly.
func WithOrigin(ctx context.Context, origin *Origin) context.Context {
	return context.WithValue(ctx, originKey{}, origin)
}

func (c *callContext) Deadline() (time.Time, bool) { return c.deadline, !c.deadline.IsZero() }

func (c *callContext) Value(key any) any {
	if key == (originKey{}) {
		return &c.origin
	}
	return c.Context.Value(key)
}
