package process

import (
	"errors"
	"math/rand/v2"
	"net"
	"strconv"
)

// Ports are handed out in blocks, below the range from which the system picks the ports of
// outgoing connections, so they stay free while a server is down. Listening on a block's first
// port reserves the block against every other user of this package, in any process.
const (
	firstPort  = 20000
	blockCount = 1200
	blockPorts = 10

	brokerInBlock     = 3 // also uses -2 (VIP), +1 (replication) and +2 (HTTP)
	nameServerInBlock = 7 // also uses +2 (HTTP)
)

type portBlock struct {
	reservation        net.Listener
	broker, nameServer int
}

func reservePorts() (portBlock, error) {
	for _, block := range rand.Perm(blockCount) {
		base := firstPort + block*blockPorts
		reservation, err := net.Listen("tcp", loopback(base))
		if err != nil {
			continue
		}
		if allFree(base+1, base+blockPorts) {
			return portBlock{reservation, base + brokerInBlock, base + nameServerInBlock}, nil
		}
		reservation.Close()
	}
	return portBlock{}, errors.New("no block of loopback ports is free")
}

// allFree probes by dialling. A trial listener could be inherited by a child that another
// goroutine is just starting, and so still hold the port when the server wants it.
func allFree(from, to int) bool {
	for port := from; port < to; port++ {
		if conn, err := net.Dial("tcp", loopback(port)); err == nil {
			conn.Close()
			return false
		}
	}
	return true
}

func loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }
