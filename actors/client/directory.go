package client

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
)

// maxRemembered bounds the addresses whose broker groups a client remembers.
const maxRemembered = 4096

// directory is the route watcher's view of the broker groups, for calls made outside
// any actor. It never changes; outdated is closed when there is a later one.
type directory struct {
	// groups are those in the routes that are watched.
	groups map[string]*messages.BrokerGroup
	// names has the group of every address that has been seen, by now perhaps that of no broker.
	names    map[string]string
	outdated chan struct{}
}

// next is the directory with these groups, which has also seen some others.
func (d *directory) next(groups map[string]*messages.BrokerGroup, seen []*messages.BrokerGroup) *directory {
	names := map[string]string{}
	if len(d.names) < maxRemembered {
		maps.Copy(names, d.names)
	}
	for _, group := range slices.AppendSeq(slices.Clip(seen), maps.Values(groups)) {
		for _, address := range group.Addresses {
			names[address] = group.Name
		}
	}
	return &directory{groups, names, make(chan struct{})}
}

// group finds a broker group's members as they are now. It is nil if no name server tells.
func (c *Client) group(ctx context.Context, name string) *messages.BrokerGroup {
	if group := c.directory.Load().groups[name]; group != nil || name == "" {
		return group
	}
	brokers, _ := c.brokers(ctx)
	return brokerGroup(&messages.Route{Brokers: brokers}, name)
}

var errReplaced = errors.New("another has become the master")

// callMaster makes one request of the master of the group that an address is or was
// in. It stops waiting soon after the routes name another master.
func callMaster[T proto.Message](ctx context.Context, c *Client, address string, request proto.Message) (answer T, err error) {
	name := c.directory.Load().names[address]
	if group := c.group(ctx, name); group != nil {
		if address = masterOf(group); address == "" {
			return answer, fmt.Errorf("%w: broker %s has no master", ErrUnavailable, name)
		}
	}
	attempt, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() {
		if c.awaitSuccessor(attempt, name, address) && pause(attempt, successionGrace) {
			cancel(errReplaced)
		}
	}()
	if answer, err = callBroker[T](attempt, c, address, request); errors.Is(err, errReplaced) {
		err = fmt.Errorf("%w: no answer from %s, and %w", errUncertain, address, err)
	}
	return answer, err
}

// awaitSuccessor returns true once a group has another master, or false when ctx ends.
func (c *Client) awaitSuccessor(ctx context.Context, name, master string) bool {
	for {
		d := c.directory.Load()
		if now := masterOf(d.groups[name]); now != "" && now != master {
			return true
		}
		select {
		case <-d.outdated:
		case <-ctx.Done():
			return false
		}
	}
}

// callAny reads from the first member of a group that answers, beginning with the master.
func callAny[T proto.Message](ctx context.Context, c *Client, group *messages.BrokerGroup, request proto.Message) (answer T, err error) {
	err = fmt.Errorf("%w: broker %s has no address", ErrUnavailable, group.GetName())
	ids := slices.Sorted(maps.Keys(group.GetAddresses()))
	for i, id := range ids {
		if i == len(ids)-1 {
			return callBroker[T](ctx, c, group.Addresses[id], request)
		}
		attempt, cancel := context.WithTimeout(ctx, askTimeout)
		answer, err = callBroker[T](attempt, c, group.Addresses[id], request)
		cancel()
		if ctx.Err() != nil || !errors.Is(err, ErrUnavailable) && !errors.Is(err, context.DeadlineExceeded) {
			break
		}
	}
	return answer, err
}
