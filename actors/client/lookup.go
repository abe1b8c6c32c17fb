package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/troupemq/troupe/actors/client/internal/consume"
	"github.com/troupemq/troupe/actors/client/internal/routes"
	"github.com/troupemq/troupe/messages"
)

const (
	defaultFound = 64
	maxFound     = 1024
	// maxFoundBytes bounds what Find holds of a search by time.
	maxFoundBytes = 64 << 20
)

// Query says which of a topic's messages to find: those with an ID, or else those
// stored in a span of time, with a Key if one is given.
type Query struct {
	Topic string
	// ID is a unique id, as on a Receipt. It excludes Key, From and To.
	ID  string
	Key string
	// From and To are inclusive. A zero time sets no bound.
	From, To time.Time
	// Limit keeps the newest this many. The default is 64, and the most is 1,024.
	Limit int
}

// Find looks messages up on all of a topic's brokers, and returns them oldest first.
// Finding none is no error.
func (c *Client) Find(ctx context.Context, q Query) ([]*Delivery, error) {
	q.Limit = cmp.Or(q.Limit, defaultFound)
	if q.Limit < 0 || q.Limit > maxFound {
		return nil, fmt.Errorf("%w: a query's limit is 1 to %d, not %d", ErrInvalid, maxFound, q.Limit)
	}
	if q.ID != "" && (q.Key != "" || !q.From.IsZero() || !q.To.IsZero()) {
		return nil, fmt.Errorf("%w: a query by ID takes no key and no times", ErrInvalid)
	}
	ctx, end, err := c.cluster.Begin(ctx)
	if err != nil {
		return nil, err
	}
	defer end()
	route, err := c.cluster.Route(ctx, c.namespace.wrap(q.Topic))
	if err != nil {
		return nil, err
	}
	s := &search{cluster: c.cluster, Query: q, route: route, fromMS: max(q.From.UnixMilli(), 0), toMS: math.MaxInt64 - 1}
	if !q.To.IsZero() {
		s.toMS = q.To.UnixMilli()
	}
	switch {
	case s.toMS < max(s.fromMS, 1):
	case q.ID != "" || q.Key != "":
		err = s.byKey(ctx)
	default:
		err = s.byTime(ctx)
	}
	if err != nil {
		return nil, err
	}
	var found []*Delivery
	for _, h := range s.hits {
		d, err := c.decode(h.record, Queue{h.broker, int(h.record.QueueID())})
		if err != nil {
			return nil, err
		}
		found = append(found, d)
	}
	return found, nil
}

// search is one call of Find.
type search struct {
	Query
	cluster      *routes.Cluster
	route        *messages.Route
	fromMS, toMS int64
	hits         []hit
}

type hit struct {
	record messages.Record
	broker string
}

// add takes the records before a queue offset, and keeps the newest of all that it has.
func (s *search) add(broker string, records []byte, before int64) error {
	for len(records) > 0 {
		record, rest, err := messages.CutRecord(records)
		if err != nil {
			return err
		}
		records = rest
		if record.QueueOffset() < before {
			s.hits = append(s.hits, hit{slices.Clone(record), broker})
		}
	}
	slices.SortFunc(s.hits, func(a, b hit) int {
		return cmp.Or(cmp.Compare(a.record.StoreTimeMS(), b.record.StoreTimeMS()), cmp.Compare(a.broker, b.broker), cmp.Compare(a.record.LogOffset(), b.record.LogOffset()))
	})
	s.hits = slices.Delete(s.hits, 0, max(len(s.hits)-s.Limit, 0))
	bytes := 0
	for _, h := range s.hits {
		bytes += len(h.record)
		if bytes > maxFoundBytes {
			return fmt.Errorf("%w: the messages found have over %d bytes; lower the query's limit", ErrInvalid, maxFoundBytes)
		}
	}
	return nil
}

func (s *search) byKey(ctx context.Context) error {
	request := &messages.FindMessages{Topic: s.route.Topic, Key: cmp.Or(s.ID, s.Key), Unique: s.ID != "", FromMs: s.fromMS, ToMs: s.toMS, MaxMessages: int32(s.Limit)}
	for _, broker := range s.route.Brokers {
		found, err := routes.CallAny[*messages.Found](ctx, s.cluster, broker, request)
		if err == nil {
			err = s.add(broker.Name, found.Records, math.MaxInt64)
		}
		if err != nil && !errors.Is(err, ErrNotFound) {
			return err
		}
	}
	return nil
}

func (s *search) byTime(ctx context.Context) error {
	for _, queue := range routes.Queues(s.route, messages.PermRead) {
		if err := s.readSpan(ctx, queue); err != nil {
			return err
		}
	}
	return nil
}

func (s *search) readSpan(ctx context.Context, queue routes.Queue) error {
	group, topic := routes.Group(s.route.Brokers, queue.Broker), s.route.Topic
	var span [2]int64
	for i, timeMS := range []int64{s.fromMS, s.toMS + 1} {
		found, err := routes.CallAny[*messages.Offset](ctx, s.cluster, group, &messages.SearchOffset{Topic: topic, QueueId: int32(queue.ID), TimeMs: timeMS})
		if err != nil {
			return err
		}
		span[i] = found.Offset
	}
	state, err := routes.CallAny[*messages.QueueState](ctx, s.cluster, group, &messages.GetQueue{Topic: topic, QueueId: int32(queue.ID)})
	if err != nil {
		return err
	}
	for at, end := max(span[0], state.Before(span[1], int64(s.Limit))), span[1]; at < end; {
		pulled, err := routes.CallAny[*messages.Pulled](ctx, s.cluster, group, &messages.Pull{Group: consume.ReaderGroup, Topic: topic, QueueId: int32(queue.ID),
			Offset: at, MaxMessages: int32(min(end-at, int64(s.Limit))), Subscription: &messages.Subscription{Topic: topic, Expression: "*"}})
		if err == nil {
			err = s.add(queue.Broker, pulled.Records, end)
		}
		if err != nil || pulled.NextOffset <= at {
			return err
		}
		at = pulled.NextOffset
	}
	return nil
}

// Get reads the message that an offset id names, such as a Delivery's OriginID.
// The error is ErrNotFound if there is none, or it has expired. It finds a broker that has moved.
// It is ErrInvalid if two brokers have had the id's address, and each has a message at that place.
func (c *Client) Get(ctx context.Context, offsetID string) (*Delivery, error) {
	host, logOffset, err := messages.ParseOffsetID(offsetID)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	ctx, end, err := c.cluster.Begin(ctx)
	if err != nil {
		return nil, err
	}
	defer end()
	// An id may come from anywhere, so the address in it is never dialled. It only names the
	// groups that have had it. On all the members of one, a log offset is the same message.
	groups, err := c.cluster.GroupsWithIDHost(ctx, host.String())
	if err != nil {
		return nil, err
	}
	var delivery *Delivery
	absent := fmt.Errorf("%w: the offset id names %v, where the name servers know no broker", ErrNotFound, host)
	for _, group := range groups {
		found, err := c.getFrom(ctx, group, logOffset)
		switch {
		case errors.Is(err, ErrNotFound):
			absent = err
		case err != nil:
			return nil, err
		case delivery != nil:
			return nil, fmt.Errorf("%w: the brokers %s and %s have both had the address %v, and each has a message for the offset id",
				ErrInvalid, delivery.Queue.Broker, group.Name, host)
		default:
			delivery = found
		}
	}
	if delivery == nil {
		return nil, absent
	}
	return delivery, nil
}

func (c *Client) getFrom(ctx context.Context, group *messages.BrokerGroup, logOffset int64) (*Delivery, error) {
	found, err := routes.CallAny[*messages.Found](ctx, c.cluster, group, &messages.GetMessage{LogOffset: logOffset})
	if err != nil {
		return nil, err
	}
	record, _, err := messages.CutRecord(found.Records)
	if err != nil {
		return nil, err
	}
	return c.decode(record, Queue{group.Name, int(record.QueueID())})
}
