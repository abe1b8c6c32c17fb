package gateway

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha1"
	"encoding/base64"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/remote/internal/access"
	"github.com/troupemq/troupe/remote/internal/wire"
	"github.com/troupemq/troupe/remote/link"
)

// unsigned are the sets of fields that one client or another leaves out of its
// signature: Go's the token, and older Java ones the mark of a query.
var unsigned = [][]string{nil, {"SecurityToken"}, {"_UNIQUE_KEY_QUERY"}, {"SecurityToken", "_UNIQUE_KEY_QUERY"}}

// caller is who has sent the current frame. Each frame is signed on its own.
func (c *connection) caller() access.Caller {
	if c.node {
		return c.Guard.Node(c.peer.Addr())
	}
	return c.Guard.Caller(c.peer.Addr(), string(c.request.Get("AccessKey")), c.request.signedWith)
}

// pass asks access control about the message that the current frame has become.
func (c *connection) pass(asked proto.Message) (link.Passage, *messages.Error) {
	if c.Guard == nil {
		return link.Passage{To: c.Target, Message: asked}, nil
	}
	caller := c.caller()
	passage, refusal := caller.Pass(c.Target, asked)
	if _, announces := asked.(*messages.Heartbeat); announces && refusal == nil {
		c.announced = new(caller)
	}
	return passage, refusal
}

// signedWith checks the signature of RocketMQ's AclClientRPCHook: an HMAC-SHA1 of
// the other fields' values, in the order of their names, and then of the body.
func (r *request) signedWith(secret string) bool {
	signature, err := base64.StdEncoding.AppendDecode(nil, r.Get("Signature"))
	if err != nil {
		return false
	}
	// A stable sort leaves last, of two with one name, the one that counts.
	slices.SortStableFunc(r.Fields, func(a, b wire.Field) int { return bytes.Compare(a.Name, b.Name) })
	return slices.ContainsFunc(unsigned, func(skipped []string) bool {
		if slices.ContainsFunc(skipped, func(name string) bool { return r.Get(name) == nil }) {
			return false
		}
		mac := hmac.New(sha1.New, []byte(secret))
		for _, f := range r.Fields {
			if name := string(f.Name); name != "Signature" && !slices.Contains(skipped, name) {
				mac.Write(f.Value)
			}
		}
		mac.Write(r.Body)
		return hmac.Equal(signature, mac.Sum(nil))
	})
}
