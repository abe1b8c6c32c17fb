package link

import (
	"net"
	"net/netip"
	"strings"
)

// Pin makes the address of one of the nodes behind a name:port, such as ns.example:9876@10.0.0.1.
// A link to it dials that IP address, and checks the certificate against the name. With the
// zero address, for a name that has none yet, every dial fails.
func Pin(address string, ip netip.Addr) string {
	if !ip.IsValid() {
		return address + "@"
	}
	return address + "@" + ip.String()
}

// SplitPinned returns the host that a certificate must name, and the host:port to dial, for any
// address. There is none to dial if the address is pinned to the zero address.
func SplitPinned(address string) (host, dialled string) {
	named, ip, pinned := strings.Cut(address, "@")
	host, port, _ := net.SplitHostPort(named)
	switch {
	case !pinned:
		return host, address
	case ip == "":
		return host, ""
	}
	return host, net.JoinHostPort(ip, port)
}
