package messages

import (
	"math/bits"
	"sync"
)

// A recyclable buffer has a capacity of one less than a power of two.
const smallestRecycled, largestRecycled = 13, 22

var recycled [largestRecycled + 1]sync.Pool

// PullBuffer returns an empty buffer for the records of one Pulled, with room for size bytes.
func PullBuffer(size int) []byte {
	class := bits.Len(uint(size))
	if class < smallestRecycled || class > largestRecycled {
		return make([]byte, 0, size)
	}
	if buffer, ok := recycled[class].Get().(*[]byte); ok {
		return (*buffer)[:0]
	}
	return make([]byte, 0, 1<<class-1)
}

// Recycle takes back the records of a Pulled, from the one receiver that has passed them
// out of the process. Nothing else may refer to them.
func Recycle(records []byte) {
	if class := bits.Len(uint(cap(records))); class >= smallestRecycled && class <= largestRecycled && cap(records) == 1<<class-1 {
		recycled[class].Put(new(records))
	}
}
