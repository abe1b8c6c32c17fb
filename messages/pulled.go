package messages

import "github.com/troupemq/troupe/messages/buffer"

// pooledRecords is the type of a field that the generator adds to Pulled. Protobuf does
// not know the field, so a Pulled that was decoded or cloned owns no buffer.
type pooledRecords struct{ owned buffer.Buffer }

// SetRecords makes a buffer's bytes the records, and gives the buffer to whoever receives the answer.
func (x *Pulled) SetRecords(records buffer.Buffer) {
	x.Records, x.pooled.owned = records.Bytes, records
}

// TakeBuffer hands over the buffer behind the records, once. It is empty if there is none.
func (x *Pulled) TakeBuffer() buffer.Buffer {
	owned := x.pooled.owned
	x.pooled.owned = buffer.Buffer{}
	return owned
}
