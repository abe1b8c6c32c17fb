package gateway

import (
	"bytes"
	"compress/zlib"
	"encoding/binary"
	"hash/crc32"
	"io"
	"maps"
	"math"
	"slices"
	"strconv"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/remote/internal/wire"
)

const (
	// leaseMS is how long RocketMQ's name server keeps a silent broker.
	leaseMS = 120_000
	// maxInflatedBytes bounds a compressed registration once it is unpacked.
	maxInflatedBytes = 32 << 20
)

func brokerNode(r *request, id int64) *messages.BrokerNode {
	return &messages.BrokerNode{
		Cluster:   r.text("clusterName"),
		Name:      r.text("brokerName"),
		Id:        id,
		Address:   r.text("brokerAddr"),
		HaAddress: r.optionalText("haServerAddr"),
	}
}

func register(r *request) *messages.Register {
	msg := &messages.Register{Node: brokerNode(r, r.int64("brokerId")), Scope: messages.Register_MERGE, LeaseMs: leaseMS}
	if want := r.int32Or("bodyCrc32", 0); want != 0 && want != int32(crc32.ChecksumIEEE(r.Body)&math.MaxInt32) {
		r.fail(messages.Error_BAD_REQUEST, "the body does not match bodyCrc32")
	}
	var body struct {
		Table topicTableJSON `json:"topicConfigSerializeWrapper"`
	}
	switch compressed := r.boolOr("compressed", false); {
	case r.err != nil || len(r.Body) == 0:
	case compressed:
		body.Table = inflateTopics(r)
	default:
		r.json(r.Body, &body)
	}
	msg.Version = body.Table.Version.message()
	for _, name := range slices.Sorted(maps.Keys(body.Table.Topics)) {
		msg.Topics = append(msg.Topics, body.Table.Topics[name].message(name))
	}
	return msg
}

// inflateTopics reads the compressed RegisterBrokerBody: under zlib, the data
// version as JSON, a count, and that many topics as lines of words, each item
// after its length. What follows them is of no use here.
func inflateTopics(r *request) topicTableJSON {
	out := topicTableJSON{Topics: map[string]topicJSON{}}
	var data []byte
	inflater, err := zlib.NewReader(bytes.NewReader(r.Body))
	if err == nil {
		data, err = io.ReadAll(io.LimitReader(inflater, maxInflatedBytes+1))
	}
	if err != nil {
		r.fail(messages.Error_BAD_REQUEST, "the compressed body cannot be read: %v", err)
		return out
	}
	if len(data) > maxInflatedBytes {
		r.fail(messages.Error_BAD_REQUEST, "the compressed body holds more than %d bytes", maxInflatedBytes)
		return out
	}
	version, data, ok := wire.Cut32(data)
	if !ok || len(data) < 4 {
		r.fail(messages.Error_BAD_REQUEST, "the compressed body is cut short")
		return out
	}
	r.json(version, &out.Version)
	count, data := binary.BigEndian.Uint32(data), data[4:]
	for i := uint32(0); i < count && r.err == nil; i++ {
		var line []byte
		line, data, _ = wire.Cut32(data)
		words := bytes.SplitN(line, []byte(" "), 6)
		if len(words) < 5 {
			r.fail(messages.Error_BAD_REQUEST, "topic %d of the compressed body is cut short", i+1)
			break
		}
		topic := topicJSON{
			ReadQueues:  r.asInt32("readQueueNums", words[1]),
			WriteQueues: r.asInt32("writeQueueNums", words[2]),
			Perm:        r.asInt32("perm", words[3]),
			FilterType:  string(words[4]),
		}
		if len(words) == 6 && len(words[5]) > 0 {
			r.json(words[5], &topic.Attributes)
		}
		out.Topics[r.asText("topicName", words[0])] = topic
	}
	return out
}

func registeredReply(_ *call, registered *messages.Registered) reply {
	master := registered.Master
	if master == nil {
		return reply{}
	}
	return withFields(text("masterAddr", master.Address), text("haServerAddr", master.HaAddress))
}

func unregister(r *request) *messages.Unregister {
	return &messages.Unregister{Node: brokerNode(r, r.int64("brokerId"))}
}

func compareVersion(r *request) *messages.Register {
	msg := renewLease(r)
	var version versionJSON
	r.json(r.Body, &version)
	msg.Version = version.message()
	return msg
}

func comparedReply(_ *call, registered *messages.Registered) reply {
	var rep reply
	if registered.Version != nil {
		rep = withJSON(versionToJSON(registered.Version))
	}
	rep.fields = []field{text("changed", strconv.FormatBool(registered.OutOfDate))}
	return rep
}

// renewLease names no version, since a broker's heartbeat has none.
func renewLease(r *request) *messages.Register {
	return &messages.Register{Node: brokerNode(r, r.int64Or("brokerId", 0)), Scope: messages.Register_RENEW, LeaseMs: leaseMS}
}

func renewedReply(*call, *messages.Registered) reply { return reply{} }
