package messages

import "github.com/troupemq/troupe/messages/buffer"

// pooledRecords is the type of a field that the generator adds to Pulled and Send. Protobuf
// does not know the field, so a message that was unmarshalled or cloned owns no buffer.
type pooledRecords struct{ owned buffer.Buffer }

func (p *pooledRecords) take() buffer.Buffer {
	owned := p.owned
	p.owned = buffer.Buffer{}
	return owned
}

// SetRecords makes a buffer's bytes the records, and gives the buffer to whoever receives the answer.
func (x *Pulled) SetRecords(records buffer.Buffer) {
	x.Records, x.pooled.owned = records.Bytes, records
}

// TakeBuffer hands over the buffer behind the records, once. It is empty if there is none.
func (x *Pulled) TakeBuffer() buffer.Buffer { return x.pooled.take() }

// SetRecords makes a buffer's bytes the records, and gives the buffer to whoever receives the request.
// That spares the link a copy. The sender neither reads the request again nor repeats it.
func (x *Send) SetRecords(records buffer.Buffer) {
	x.Records, x.pooled.owned = records.Bytes, records
}

// TakeBuffer hands over the buffer behind the records, once. It is empty if they are only lent.
func (x *Send) TakeBuffer() buffer.Buffer { return x.pooled.take() }
