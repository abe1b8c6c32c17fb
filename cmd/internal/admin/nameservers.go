package admin

// ClusterAdmins lists every name server that was given, for a request that each must have. It asks none of them.
func (c *Client) ClusterAdmins() (all []*ClusterAdmin) {
	for _, address := range c.nameServers {
		all = append(all, &ClusterAdmin{client: c, Address: address})
	}
	return all
}
