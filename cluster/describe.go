package cluster

import (
	"fmt"
	"net/netip"
	"strings"
)

// String says where the node listens, where its data is and what an acknowledgement means.
func (n *Node) String() string {
	var text strings.Builder
	line := func(label, format string, args ...any) {
		fmt.Fprintf(&text, "%-13s%s\n", label, fmt.Sprintf(format, args...))
	}
	broker, bound := &n.settings.Broker, n.settings.BindAddress
	if n.registry != nil {
		line("Name server", "%s", n.NameServer())
	}
	if n.broker != nil {
		line("Broker", "%s (%s in %s; VIP port %d)", n.Broker(), broker.Name, broker.ClusterName, broker.Port+vipPortOffset)
		if n.registry == nil {
			line("Registers at", "%s", strings.Join(broker.NameServers, ", "))
		}
	}
	line("Listening on", "%s", reach(bound))
	line("Data", "%s", n.settings.DataDir)
	switch {
	case n.broker == nil:
	case broker.SyncFlush:
		line("SEND_OK", "means synced to disk (SYNC_FLUSH): it survives power loss")
	default:
		line("SEND_OK", "means written to the operating system and synced within %v (ASYNC_FLUSH): it survives any crash of this process", broker.FlushInterval)
	}
	return text.String()
}

func reach(bound netip.Addr) string {
	switch {
	case bound.IsLoopback():
		return "loopback only; set brokerIP1 or bindAddress to serve other machines"
	case bound.IsUnspecified():
		return "every interface"
	}
	return bound.String()
}
