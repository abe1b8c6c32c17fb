//go:build memory && linux && !race

package node

import (
	"bytes"
	"compress/zlib"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cluster/config"
	"github.com/troupemq/troupe/cmd/internal/rmqclient"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

// These loads have tests of their own, which check their answers. Beside all the others they may be refused.

func greedyHeartbeats(t *testing.T, server *cappedServer) func() error {
	beats := []announced{{50_000, 1, "TRUE"}, {1, 105, longFilter}, {1000, 1, "TRUE"}, {1, 4000, "TRUE"}, {1, 3, longFilter}}
	conns := dialMany(t, server.Broker, 4*len(beats))
	return func() error {
		return together(len(beats), func(kind int) error {
			for i := kind; i < len(conns); i += len(beats) {
				if _, err := beats[kind].send(conns[i], fmt.Sprint("greedy", i)); err != nil {
					return err
				}
			}
			return nil
		})
	}
}

func consoleListings(t *testing.T, server *cappedServer) func() error {
	queue, producer, into := server.newQueue(t), Dial(t, server.Broker), new(bytes.Buffer)
	body := packed(make([]byte, 60<<20), into, zlib.NewWriter(into))
	for range 8 {
		const codeSend, compressed = 310, "1"
		sent := Must(producer.Call(codeSend, rmqclient.Fields{"a": "shop", "b": queue.Topic, "e": "0", "f": compressed, "g": "0", "h": "0"}, body))(t)
		require.Equal(t, rmqclient.Success, sent.Code, sent.Remark)
	}
	nameServer := netip.MustParseAddrPort(server.NameServer)
	url := fmt.Sprintf("http://%v/api/FindLetters", netip.AddrPortFrom(nameServer.Addr(), nameServer.Port()+config.HTTPPortOffset))
	return func() error {
		return together(4, func(int) error {
			response, err := http.Post(url, "application/json", strings.NewReader(fmt.Sprintf(`{"topic":%q}`, queue.Topic)))
			if err == nil { // a full port takes no connection
				_, _ = io.Copy(io.Discard, response.Body)
				response.Body.Close()
			}
			return nil
		})
	}
}
