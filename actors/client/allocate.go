package client

// allocation gives member index of count its share of the sorted queues. Members
// written in other languages work out the same, so these follow the Java client exactly.
type allocation func(queues []Queue, index, count int) []Queue

// allocateAverage is AllocateMessageQueueAveragely: runs, the longer ones first.
func allocateAverage(queues []Queue, index, count int) []Queue {
	size, longer := len(queues)/count, len(queues)%count
	start := index*size + min(index, longer)
	if index < longer {
		size++
	}
	return queues[start : start+size]
}

// allocateCircular is AllocateMessageQueueAveragelyByCircle.
func allocateCircular(queues []Queue, index, count int) []Queue {
	var share []Queue
	for i := index; i < len(queues); i += count {
		share = append(share, queues[i])
	}
	return share
}
