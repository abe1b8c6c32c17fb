package messages

import "github.com/troupemq/troupe/messages/budget"

// reservedMemory is the type of a field that the generator adds to Pulled, Popped and Found.
// Protobuf does not know the field, so an answer that was decoded or cloned has no lease.
type reservedMemory struct{ lease *budget.Lease }

// SetLease has the memory that was reserved for the records travel with them.
func (x *Pulled) SetLease(lease *budget.Lease) { x.reserved.lease = lease }

// SetLease has the memory that was reserved for the records travel with them.
func (x *Popped) SetLease(lease *budget.Lease) { x.reserved.lease = lease }

// SetLease has the memory that was reserved for the records travel with them.
func (x *Found) SetLease(lease *budget.Lease) { x.reserved.lease = lease }

// LeaseOf returns the memory that is reserved for an answer, or nil. Its receiver releases
// that once it has dropped the records, or counts them itself.
func LeaseOf(answer any) *budget.Lease {
	switch x := answer.(type) {
	case *Pulled:
		if x != nil {
			return x.reserved.lease
		}
	case *Popped:
		if x != nil {
			return x.reserved.lease
		}
	case *Found:
		if x != nil {
			return x.reserved.lease
		}
	}
	return nil
}
