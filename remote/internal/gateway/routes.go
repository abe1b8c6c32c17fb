package gateway

import (
	"maps"
	"slices"
	"strconv"

	"github.com/troupemq/troupe/messages"
)

func getRoute(r *request) *messages.GetRoute {
	r.standardJSON = r.boolOr("acceptStandardJsonOnly", false) || r.Version >= versionStandardJSON
	return &messages.GetRoute{Topic: r.text("topic")}
}

// queuesJSON is QueueData.
type queuesJSON struct {
	BrokerName  string `json:"brokerName"`
	Perm        int32  `json:"perm"`
	ReadQueues  int32  `json:"readQueueNums"`
	SysFlag     int32  `json:"topicSysFlag"`
	WriteQueues int32  `json:"writeQueueNums"`
}

// routeReply writes TopicRouteData.
func routeReply(k *call, route *messages.Route) reply {
	var brokers []object
	for _, group := range route.Brokers {
		brokers = append(brokers, brokerGroupToJSON(group, k.standardJSON))
	}
	var queues []queuesJSON
	for _, q := range route.Queues {
		queues = append(queues, queuesJSON{q.BrokerName, q.Perm, q.ReadQueues, q.SysFlag, q.WriteQueues})
	}
	body := object{}.With("brokerDatas", brokers).With("filterServerTable", object{})
	if route.OrderConfig != "" {
		body = body.With("orderTopicConf", route.OrderConfig)
	}
	return withJSON(body.With("queueDatas", list(queues)))
}

// brokerGroupToJSON writes BrokerData.
func brokerGroupToJSON(group *messages.BrokerGroup, quoteIDs bool) object {
	var addresses object
	for _, id := range slices.Sorted(maps.Keys(group.Addresses)) {
		if quoteIDs {
			addresses = addresses.With(strconv.FormatInt(id, 10), group.Addresses[id])
		} else {
			addresses = addresses.With(id, group.Addresses[id])
		}
	}
	return object{}.With("brokerAddrs", addresses).With("brokerName", group.Name).With("cluster", group.Cluster)
}

func getCluster(*request) *messages.GetCluster { return &messages.GetCluster{} }

// clusterReply writes ClusterInfo.
func clusterReply(_ *call, cluster *messages.Cluster) reply {
	var brokers object
	clusters := map[string][]string{}
	for _, group := range cluster.Brokers {
		brokers = brokers.With(group.Name, brokerGroupToJSON(group, false))
		clusters[group.Cluster] = append(clusters[group.Cluster], group.Name)
	}
	return withJSON(object{}.With("brokerAddrTable", brokers).With("clusterAddrTable", clusters))
}

func deleteRoute(r *request) *messages.DeleteRoute {
	return &messages.DeleteRoute{Topic: r.text("topic"), Cluster: r.optionalText("clusterName")}
}

func setWritable(writable bool) func(*request) *messages.SetWritable {
	return func(r *request) *messages.SetWritable {
		return &messages.SetWritable{BrokerName: r.text("brokerName"), Writable: writable}
	}
}

func topicCountReply(name string) func(*call, *messages.TopicCount) reply {
	return func(_ *call, topics *messages.TopicCount) reply {
		return withFields(number(name, int64(topics.Count)))
	}
}
