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

// askConsole posts a request so many times at once, and requires that each answer shows a message.
func askConsole(t *testing.T, server *cappedServer, times int, name, request string) {
	nameServer := netip.MustParseAddrPort(server.NameServer)
	url := fmt.Sprintf("http://%v/api/%s", netip.AddrPortFrom(nameServer.Addr(), nameServer.Port()+config.HTTPPortOffset), name)
	atOnce(t, times, func(int) error {
		response, err := http.Post(url, "application/json", strings.NewReader(request))
		if err != nil {
			return err
		}
		defer response.Body.Close()
		answer, err := io.ReadAll(response.Body)
		if err == nil && !bytes.Contains(answer, []byte(`"offsetId"`)) {
			err = fmt.Errorf("%s was answered with %.300s", name, answer)
		}
		return err
	})
}

func TestTheConsoleStaysUnderAMemoryCap(t *testing.T) {
	var swelling bytes.Buffer
	writer := zlib.NewWriter(&swelling)
	Must(writer.Write(make([]byte, 60<<20)))(t)
	require.NoError(t, writer.Close())
	for name, c := range map[string]struct {
		body    []byte
		sysFlag string
		times   int
	}{"bodies that swell": {swelling.Bytes(), "1", 4}, "large bodies": {make([]byte, 3<<20), "0", 24}} {
		t.Run(name, func(t *testing.T) {
			server := newCapped(t, 341) // which gives it a GOMEMLIMIT of 256 MiB
			server.start(t)
			queue, broker := NewQueue(t, server.Server), Dial(t, server.Broker)
			for i := range 8 {
				reply := Must(broker.Call(310, rmqclient.Fields{"a": "p", "b": queue.Topic, "c": "TBW102", "d": "1", "e": "0", "f": c.sysFlag, "g": "0", "h": "0",
					"i": fmt.Sprintf("KEYS\x01k\x02UNIQ_KEY\x01id%d\x02", i)}, c.body))(t)
				require.Equal(t, rmqclient.Success, reply.Code, reply.Remark)
			}
			askConsole(t, server, c.times, "FindLetters", fmt.Sprintf(`{"topic":%q}`, queue.Topic))
			askConsole(t, server, c.times, "FindLetters", fmt.Sprintf(`{"topic":%q,"key":"k"}`, queue.Topic))
			askConsole(t, server, 4, "ShowLetter", fmt.Sprintf(`{"topic":%q,"id":"id0"}`, queue.Topic))
			require.NoError(t, server.audit())
		})
	}
}
