package commitlog

import (
	"hash/crc32"

	"github.com/troupemq/troupe/storage/frame"
)

// HeadBytes is how much of a frame Head returns, and how much it holds at a time.
const HeadBytes = 64 << 10

// Head checks a frame of over HeadBytes piece by piece, and returns its start. It returns nil
// if anything is wrong, and Frame then finds out what.
func (r *Reader) Head(logOffset int64, size int) frame.Frame {
	var sum uint32
	for at := 4; at < size; at += HeadBytes { // the checksum covers all but itself
		length := min(HeadBytes, size-at)
		piece, err := r.Read(logOffset+int64(at), length)
		if err != nil || len(piece) < length {
			return nil
		}
		sum = crc32.Update(sum, frame.Castagnoli, piece)
	}
	head, err := r.Read(logOffset, HeadBytes)
	if err != nil || len(head) < HeadBytes || be.Uint32(head) != sum^frame.Salt(r.log.id, logOffset) {
		return nil
	}
	return head
}
