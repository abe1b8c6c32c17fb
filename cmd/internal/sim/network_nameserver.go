package sim

// MuteNameServer loses all that the name server sends to a node, which goes on registering.
func (n *Network) MuteNameServer(to *Node) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.cut[[2]string{nameServerAddress, to.address}] = true
}
