package routes

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
)

// routeOf reads groups such as "a:4:x:y", which has 4 queues, the master x and the slave y.
func routeOf(text string) *messages.Route {
	route := &messages.Route{Topic: "orders"}
	for item := range strings.FieldsSeq(text) {
		parts := strings.Split(item, ":")
		group := &messages.BrokerGroup{Name: parts[0], Addresses: map[int64]string{}}
		for id, address := range parts[2:] {
			if address != "" {
				group.Addresses[int64(id)] = address
			}
		}
		route.Brokers = append(route.Brokers, group)
		route.Queues = append(route.Queues, &messages.Route_Queues{BrokerName: parts[0], ReadQueues: int32(parts[1][0] - '0')})
	}
	return route
}

func TestRoutesOfSeveralNameServersMakeOne(t *testing.T) {
	type step struct {
		server     int
		says, want string
	}
	const dies, warmsUp = "dies", "warms up"
	for name, steps := range map[string][]step{
		"a group leaves when both say so": {{0, "a:4:x:y", "a:4:x:y b:4:z"}, {1, "a:4:x:y", "a:4:x:y"}},
		"the last group never leaves":     {{0, "", "a:4:x:y b:4:z"}, {1, "", "a:4:x:y b:4:z"}},
		"a frozen server holds no change back": {
			{1, "a:4::y b:4:z", "a:4:x:y b:4:z"}, {1, "a:4:y b:2:z", "a:4:y b:2:z"}, {1, "a:4:x:y b:2:z", "a:4:x:y b:2:z"},
		},
		"a master is gone once the frozen server is": {{1, "a:4::y b:4:z", "a:4:x:y b:4:z"}, {0, dies, "a:4::y b:4:z"}},
		"one restarts, empty and then stale": {
			{0, dies, "a:4:x:y b:4:z"}, {0, "", "a:4:x:y b:4:z"}, {0, "a:1:old", "a:4:x:y b:4:z"}, {0, warmsUp, "a:4:x:y b:4:z"},
		},
		"all restart, and one broker stays away": {
			{0, dies, "a:4:x:y b:4:z"}, {1, dies, "a:4:x:y b:4:z"}, {1, "", "a:4:x:y b:4:z"}, {1, "a:1::y", "a:4:x:y b:4:z"},
			{1, "a:4:y", "a:4:y b:4:z"}, {1, warmsUp, "a:4:y"},
		},
	} {
		table := newRouteTable()
		for server := range 2 {
			table.record(server, routeOf("a:4:x:y b:4:z"))
			table.view(server).complete = true
		}
		table.updateGroups()
		table.updateRoute("orders")
		for i, s := range steps {
			switch s.says {
			case dies:
				table.forget(s.server)
			case warmsUp:
				table.view(s.server).complete = true
			default:
				table.record(s.server, routeOf(s.says))
			}
			table.updateGroups()
			table.updateRoute("orders")
			require.Equal(t, fmt.Sprint(routeOf(s.want)), fmt.Sprint(table.routes["orders"]), "%s, step %d", name, i)
		}
	}
}
