package gateway

import "github.com/troupemq/troupe/messages"

// maxFound is the most that FindMessages may ask for. Tools ask for more and take what comes.
const maxFound = 1024

func getMessage(r *request) *messages.GetMessage {
	return &messages.GetMessage{LogOffset: r.int64("offset")}
}

func messageReply(_ *call, found *messages.Found) reply { return reply{body: found.Records} }

func findMessages(r *request) *messages.FindMessages {
	return &messages.FindMessages{
		Topic:       r.text("topic"),
		Key:         r.text("key"),
		Unique:      r.boolOr("_UNIQUE_KEY_QUERY", false),
		FromMs:      r.int64("beginTimestamp"),
		ToMs:        r.int64("endTimestamp"),
		MaxMessages: min(max(r.int32("maxNum"), 0), maxFound),
	}
}

func foundReply(_ *call, found *messages.Found) reply {
	return reply{body: found.Records, fields: []field{
		number("indexLastUpdateTimestamp", found.IndexedTimeMs),
		number("indexLastUpdatePhyoffset", found.IndexedLogOffset),
	}}
}
