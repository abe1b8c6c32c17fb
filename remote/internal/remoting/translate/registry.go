package translate

import (
	"bytes"
	"compress/zlib"
	"encoding/binary"
	"hash/crc32"
	"io"
	"math"
	"strconv"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/collect"
	"github.com/troupemq/troupe/messages/rocketjson"
	"github.com/troupemq/troupe/remote/internal/wire"
)

func getRoute(r *Request) *messages.GetRoute {
	r.standardJSON = r.boolOr("acceptStandardJsonOnly", false) || r.Version >= versionStandardJSON
	return &messages.GetRoute{Topic: r.text("topic")}
}

// routeReply writes TopicRouteData.
func routeReply(call *Call, route *messages.Route) Reply {
	brokers := collect.Map(route.Brokers, func(group *messages.BrokerGroup) object { return brokerGroupToJSON(group, call.standardJSON) })
	var queues []object
	avoided := avoidedGroups(route)
	for _, q := range route.Queues {
		perm := q.Perm
		if avoided[q.BrokerName] {
			perm &^= messages.PermWrite
		}
		queues = append(queues, object{"brokerName": q.BrokerName, "perm": perm, "topicSysFlag": q.SysFlag,
			"readQueueNums": q.ReadQueues, "writeQueueNums": q.WriteQueues})
	}
	body := object{"brokerDatas": brokers, "filterServerTable": object{}, "queueDatas": queues}
	if route.OrderConfig != "" {
		body["orderTopicConf"] = route.OrderConfig
	}
	return withJSON(body)
}

// brokerGroupToJSON writes BrokerData.
func brokerGroupToJSON(group *messages.BrokerGroup, quoteIDs bool) object {
	var addresses pairs
	for id, address := range collect.ByKey(clientAddresses(group)) {
		if quoteIDs {
			addresses = addresses.With(strconv.FormatInt(id, 10), address)
		} else {
			addresses = addresses.With(id, address)
		}
	}
	return object{"brokerAddrs": addresses, "brokerName": group.Name, "cluster": group.Cluster}
}

// clusterReply writes ClusterInfo.
func clusterReply(_ *Call, cluster *messages.Cluster) Reply {
	var brokers pairs
	clusters := map[string][]string{}
	for _, group := range cluster.Brokers {
		brokers = brokers.With(group.Name, brokerGroupToJSON(group, false))
		clusters[group.Cluster] = append(clusters[group.Cluster], group.Name)
	}
	return withJSON(object{"brokerAddrTable": brokers, "clusterAddrTable": clusters})
}

func deleteRoute(r *Request) *messages.DeleteRoute {
	return &messages.DeleteRoute{Topic: r.text("topic"), Cluster: r.optionalText("clusterName")}
}

func setWritable(writable bool) func(*Request) *messages.SetWritable {
	return func(r *Request) *messages.SetWritable {
		return &messages.SetWritable{BrokerName: r.text("brokerName"), Writable: writable}
	}
}

func topicCountReply(name string) func(*Call, *messages.TopicCount) Reply {
	return numberReply(name, (*messages.TopicCount).GetCount)
}

const (
	// leaseMS is how long RocketMQ's name server keeps a silent broker.
	leaseMS = 120_000
	// maxInflatedBytes bounds a compressed registration once it is unpacked.
	maxInflatedBytes = 32 << 20
	// inflatedTopicBytes is about what each of its topics takes once it is decoded.
	inflatedTopicBytes = 512
)

func brokerNode(r *Request, id int64) *messages.BrokerNode {
	return &messages.BrokerNode{
		Cluster:   r.text("clusterName"),
		Name:      r.text("brokerName"),
		Id:        id,
		Address:   r.text("brokerAddr"),
		HaAddress: r.optionalText("haServerAddr"),
	}
}

func register(r *Request) *messages.Register {
	msg := &messages.Register{Node: brokerNode(r, r.int64("brokerId")), Scope: messages.Register_MERGE, LeaseMs: leaseMS}
	if want := r.int32Or("bodyCrc32", 0); want != 0 && want != int32(crc32.ChecksumIEEE(r.Body)&math.MaxInt32) {
		r.fail(messages.Error_BAD_REQUEST, "the body does not match bodyCrc32")
	}
	var body struct {
		Table topicTableJSON `json:"topicConfigSerializeWrapper"`
	}
	switch compressed := r.boolOr("compressed", false); {
	case r.Err != nil || len(r.Body) == 0:
	case compressed:
		body.Table = inflateTopics(r)
	default:
		r.json(r.Body, &body)
	}
	msg.Version = body.Table.Version.Message()
	for name, topic := range collect.ByKey(body.Table.Topics) {
		msg.Topics = append(msg.Topics, topic.Message(name))
	}
	return msg
}

// inflateTopics reads the compressed RegisterBrokerBody: under zlib, the data
// version as JSON, a count, and that many topics as lines of words, each item
// after its length. What follows them is of no use here.
func inflateTopics(r *Request) topicTableJSON {
	out := topicTableJSON{Topics: map[string]rocketjson.Topic{}}
	data := inflate(r)
	if r.Err != nil {
		return out
	}
	version, data, ok := wire.Cut32(data)
	if !ok || len(data) < 4 {
		r.fail(messages.Error_BAD_REQUEST, "the compressed body is cut short")
		return out
	}
	r.json(version, &out.Version)
	count, data := binary.BigEndian.Uint32(data), data[4:]
	for i := uint32(0); i < count && r.reserve(inflatedTopicBytes); i++ {
		var line []byte
		line, data, _ = wire.Cut32(data)
		words := bytes.SplitN(line, []byte(" "), 6)
		if len(words) < 5 {
			r.fail(messages.Error_BAD_REQUEST, "topic %d of the compressed body is cut short", i+1)
			break
		}
		topic := rocketjson.Topic{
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

// inflate unpacks the body twice: first only to learn how much memory that takes.
func inflate(r *Request) []byte {
	var size int64
	inflater, err := zlib.NewReader(bytes.NewReader(r.Body))
	if err == nil {
		size, err = io.Copy(io.Discard, io.LimitReader(inflater, maxInflatedBytes+1))
	}
	if err != nil {
		r.fail(messages.Error_BAD_REQUEST, "the compressed body cannot be read: %v", err)
	}
	if size > maxInflatedBytes {
		r.fail(messages.Error_BAD_REQUEST, "the compressed body holds more than %d bytes", maxInflatedBytes)
	}
	if !r.reserve(2 * size) { // names and attributes are copied out of it
		return nil
	}
	data := make([]byte, size)
	inflater, _ = zlib.NewReader(bytes.NewReader(r.Body)) // neither can fail the second time
	_, _ = io.ReadFull(inflater, data)
	return data
}

func registeredReply(_ *Call, registered *messages.Registered) Reply {
	if master := registered.Master; master != nil {
		return withFields(text("masterAddr", master.Address), text("haServerAddr", master.HaAddress))
	}
	return Reply{}
}

func unregister(r *Request) *messages.Unregister {
	return &messages.Unregister{Node: brokerNode(r, r.int64("brokerId"))}
}

func compareVersion(r *Request) *messages.Register {
	msg := renewLease(r)
	var version rocketjson.Version
	r.json(r.Body, &version)
	msg.Version = version.Message()
	return msg
}

func comparedReply(_ *Call, registered *messages.Registered) Reply {
	var rep Reply
	if registered.Version != nil {
		rep = withJSON(rocketjson.VersionOf(registered.Version))
	}
	rep.fields = []field{text("changed", strconv.FormatBool(registered.OutOfDate))}
	return rep
}

// renewLease names no version, since a broker's heartbeat has none.
func renewLease(r *Request) *messages.Register {
	return &messages.Register{Node: brokerNode(r, r.int64Or("brokerId", 0)), Scope: messages.Register_RENEW, LeaseMs: leaseMS}
}

func renewedReply(*Call, *messages.Registered) Reply { return Reply{} }

func putValue(r *Request) *messages.PutValue {
	return &messages.PutValue{Namespace: r.text("namespace"), Key: r.text("key"), Value: r.optionalText("value")}
}

func deleteValue(r *Request) *messages.DeleteValue {
	return &messages.DeleteValue{Namespace: r.text("namespace"), Key: r.text("key")}
}

func getValue(r *Request) *messages.GetValues {
	return &messages.GetValues{Namespace: r.text("namespace"), Key: new(r.text("key"))}
}

func valueReply(call *Call, values *messages.Values) Reply {
	key := call.Asked.(*messages.GetValues).GetKey()
	value, ok := values.Values[key]
	if !ok {
		return failed(messages.Error_NOT_FOUND, "the key %.100q has no value", key)
	}
	return withFields(text("value", value))
}

func listValues(r *Request) *messages.GetValues {
	return &messages.GetValues{Namespace: r.text("namespace")}
}

func valuesReply(_ *Call, values *messages.Values) Reply {
	return withJSON(object{"table": table(values.Values)})
}
