package messages

import "slices"

// WithoutBody copies a record, with an empty body. The copy is for reading the other fields: its body's checksum is wrong.
func (r Record) WithoutBody() Record {
	atBody := r.atBody()
	rest := r[atBody+4+len(r.Body()):]
	bare := slices.Concat(r[:atBody+4], rest)
	be.PutUint32(bare, uint32(len(bare)))
	be.PutUint32(bare[atBody:], 0)
	return bare
}
