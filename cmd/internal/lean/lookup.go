package lean

import (
	"math"
	"strconv"
)

const codeFindByKey = 12

// FindByKey looks up the messages of a topic that have a key. With none, the refusal is NotFound.
func (c *Conn) FindByKey(topic, key string) ([]Record, error) {
	reply, err := c.succeed(codeFindByKey, Fields{
		"topic": topic, "key": key, "maxNum": "64", "beginTimestamp": "0", "endTimestamp": strconv.FormatInt(math.MaxInt64, 10),
	}, nil)
	if err != nil {
		return nil, err
	}
	return DecodeRecords(reply.Body)
}
