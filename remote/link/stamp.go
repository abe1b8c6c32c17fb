package link

import (
	"encoding/binary"
	"net/netip"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
)

// In a record, the born host is an IPv4 address and a 4-byte port at this place,
// unless the system flag has this bit.
const (
	atBornHost   = 48
	flagBornIPv6 = 0x10
)

// stamp fills in what only the serving side knows: where a request came from.
func stamp(request proto.Message, peer string, host netip.AddrPort) {
	switch r := request.(type) {
	case *messages.Heartbeat:
		if r.Client != nil {
			r.Client.Address = peer
		}
	case *messages.Send:
		stampBornHost(r.Records, host)
	case *messages.SendReply:
		stampBornHost(r.Record, host)
	}
}

// stampBornHost stops at a malformed record, which is the broker's to refuse.
func stampBornHost(records []byte, host netip.AddrPort) {
	if !host.Addr().Unmap().Is4() {
		return
	}
	address := host.Addr().As4()
	for len(records) > 0 {
		record, rest, err := messages.CutRecord(records)
		if err != nil {
			return
		}
		if born := record[atBornHost:]; record.SysFlag()&flagBornIPv6 == 0 && [4]byte(born) == [4]byte{} {
			copy(born, address[:])
			binary.BigEndian.PutUint32(born[4:], uint32(host.Port()))
		}
		records = rest
	}
}
