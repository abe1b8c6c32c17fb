package node

import (
	"crypto/tls"

	"github.com/troupemq/troupe/actors"
	"github.com/troupemq/troupe/remote"
)

// provesNodes reports whether a node has access control, and opens links only to nodes that prove themselves.
func provesNodes(security remote.SecurityOptions) bool {
	return security.Guarded() && (security.ClusterSecret != "" || len(security.NodeNames) > 0)
}

// nameServerAccess lets name servers ask over the broker's own links, unless that would
// spare them a check that its port makes. A name server that may not dials the port.
func nameServerAccess(security remote.SecurityOptions) actors.NameServerAccess {
	switch {
	case security.Guarded():
		return actors.NameServerAccess{Allowed: provesNodes(security), Guarded: true}
	case security.TLS.ClientAuth == tls.RequireAndVerifyClientCert:
		return actors.NameServerAccess{} // a server's certificate does not show that the port would admit its holder
	}
	return actors.NameServerAccess{Allowed: true}
}
