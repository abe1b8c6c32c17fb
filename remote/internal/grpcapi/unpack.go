package grpcapi

import (
	"context"
	"errors"
	"fmt"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/unpack"
	"github.com/troupemq/troupe/remote/internal/edge"
)

// This file decompresses the bodies that go to clients, within the node's memory budget.

// smallBodyBytes is the most that a body unpacks to before its size is known.
const smallBodyBytes = 16 << 10

var errNoRoom = errors.New("there is no memory to decompress its body")

// plain is a body with no compression. takenBytes are to be returned with returnUnsent once it is written.
type plain struct {
	body       []byte
	takenBytes int64
}

// unpack waits a little for memory for a body that swells, and then fails with errNoRoom.
func (c call) unpack(ctx context.Context, record messages.Record) (plain, error) {
	sysFlag := messages.LabelCompression(record.SysFlag(), record.Body())
	if sysFlag&messages.FlagCompressed == 0 {
		return plain{body: record.Body()}, nil
	}
	end := edge.BeginUnpacking()
	start, err := unpack.StartOf(sysFlag, record.Body(), smallBodyBytes, unpack.MaxBodyBytes)
	end()
	if err != nil {
		return plain{}, fmt.Errorf("its body cannot be decompressed: %w", err)
	}
	if start.Partial {
		start.Size = unpack.MaxBodyBytes
	}
	if start.Size == int64(len(start.Bytes)) {
		return plain{body: start.Bytes}, nil
	}
	// It is held twice as it is encoded. One that is too large for the share needs most of it, and so goes alone.
	replies := c.budget.Replies
	cost := min(2*start.Size, replies.MostBytes()/4*3)
	if !edge.Await(ctx, replies, cost, edge.RoomWait) {
		return plain{}, errNoRoom
	}
	c.client.unsentBytes.Add(cost)
	defer edge.BeginUnpacking()()
	body, err := unpack.Body(sysFlag, record.Body())
	if err != nil {
		c.returnUnsent(c.client, cost)
		return plain{}, fmt.Errorf("its body cannot be decompressed: %w", err)
	}
	return plain{body, cost}, nil
}
