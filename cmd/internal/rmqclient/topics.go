package rmqclient

import "strconv"

const (
	codeCreateTopic = 17
	codeRoute       = 105
	codeDeleteTopic = 215
)

// Permission is a set of things that clients may do with a topic.
type Permission int

// The permissions of a topic.
const (
	Writable Permission = 2
	Readable Permission = 4
)

// Queue names one queue of a topic.
type Queue struct {
	Topic string
	ID    int
}

// Queues lists the first count queues of a topic.
func Queues(topic string, count int) []Queue {
	queues := make([]Queue, count)
	for id := range queues {
		queues[id] = Queue{topic, id}
	}
	return queues
}

func (q Queue) String() string { return q.Topic + "/" + strconv.Itoa(q.ID) }

// with adds the queue's name to fields.
func (q Queue) with(fields object) object {
	fields["topic"], fields["queueId"] = q.Topic, q.ID
	return fields
}

// CreateTopic makes a readable and writable topic on a broker.
func (c *Conn) CreateTopic(topic string, queues int) error {
	return c.UpdateTopic(topic, queues, Readable|Writable)
}

// UpdateTopic makes or changes a topic on a broker.
func (c *Conn) UpdateTopic(topic string, queues int, permission Permission) error {
	return c.do(codeCreateTopic, object{
		"topic": topic, "defaultTopic": "TBW102", "perm": permission,
		"readQueueNums": queues, "writeQueueNums": queues,
		"topicFilterType": "SINGLE_TAG", "topicSysFlag": "0", "order": "false",
	})
}

// DeleteTopic removes a topic from a broker.
func (c *Conn) DeleteTopic(topic string) error {
	return c.do(codeDeleteTopic, object{"topic": topic})
}

// Route is where a name server says that a topic lives.
type Route struct {
	Queues []struct {
		Read       int        `json:"readQueueNums"`
		Write      int        `json:"writeQueueNums"`
		Permission Permission `json:"perm"`
	} `json:"queueDatas"`
	Brokers []struct {
		Addresses map[int]string `json:"brokerAddrs"` // by broker id
	} `json:"brokerDatas"`
}

// Route asks a name server for a topic's route.
func (c *Conn) Route(topic string) (Route, error) {
	var route Route
	err := c.askJSON(codeRoute, object{"topic": topic, "acceptStandardJsonOnly": "true"}, nil, &route)
	return route, err
}
