package budget

import "math/bits"

// BufferBytes is what a pooled buffer for so many bytes takes: the next power of two.
func BufferBytes(bytes int) int64 {
	return min(int64(1)<<bits.Len(uint(max(bytes, 1)-1)), LargestBytes)
}

// Reservation is the memory for one buffer, which may grow. It is for one goroutine at a time.
type Reservation struct {
	Share *Share
	bytes int64
}

// Cover makes it enough for a buffer of so many bytes, and reports whether there was room.
func (r *Reservation) Cover(bytes int) bool {
	more := max(BufferBytes(bytes)-r.bytes, 0)
	if !r.Share.TryTake(more) {
		return false
	}
	r.bytes += more
	return true
}

// Lease hands the memory over.
func (r *Reservation) Lease() *Lease {
	lease := r.Share.Lease(r.bytes)
	r.bytes = 0
	return lease
}

// Cancel returns what has not been handed over.
func (r *Reservation) Cancel() {
	if r.bytes > 0 {
		r.Share.Return(r.bytes)
		r.bytes = 0
	}
}
