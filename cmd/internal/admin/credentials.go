package admin

import "github.com/troupemq/troupe/remote/link"

// DialAs is Dial for a cluster with access control or TLS.
func DialAs(nameServers string, credentials link.Credentials) *Client {
	c := Dial(nameServers)
	c.links.SetCredentials(credentials)
	return c
}
