package rmqclient

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"
)

// Load describes traffic for a broker. Its methods are the load generators.
type Load struct {
	Broker      string
	Queues      []Queue
	Connections int
	InFlight    int           // sends on each connection
	Duration    time.Duration // after which no new request is made
	MaxSends    int           // ends the sending sooner, unless 0
	Progress    *atomic.Int64 // if not nil, counts acknowledgements as they come
}

// Ack is a broker's promise that a generated message is at an offset.
type Ack struct {
	ID     ID
	Queue  int // index in Load.Queues
	Offset int64
}

// Result is what came of a load. It is valid beside an error too, up to the failure.
type Result struct {
	Elapsed   time.Duration
	Messages  int             // acknowledged or, by Drain, received
	Latencies []time.Duration // of each request that succeeded
	Acks      []Ack
	Refusals  int
	Refusal   error // one of them
}

// Send keeps single sends in flight on every connection, spread evenly over the queues.
// When the load or ctx ends it waits for the outstanding answers.
func (l Load) Send(ctx context.Context) (Result, error) {
	return l.onEachConnection(ctx, l.sendOn)
}

// onEachConnection runs work on new connections at once, with a context that ends with the load.
func (l Load) onEachConnection(ctx context.Context, work func(context.Context, *Conn, int, *Result) error) (Result, error) {
	conns := make([]*Conn, l.Connections)
	for i := range conns {
		conn, err := l.dial()
		if err != nil {
			return Result{}, err
		}
		defer conn.Close()
		conns[i] = conn
	}
	ctx, cancel := context.WithTimeout(ctx, l.Duration)
	defer cancel()
	parts, errs := make([]Result, len(conns)), make([]error, len(conns))
	for i := range parts {
		// Growing these on the clock would cost more than making the frames.
		parts[i].reserve(l.MaxSends/len(parts) + 1)
	}
	var workers sync.WaitGroup
	began := time.Now()
	for i, conn := range conns {
		workers.Go(func() {
			part := parts[i] // kept off its neighbours' cache lines
			errs[i] = work(ctx, conn, i, &part)
			parts[i] = part
		})
	}
	workers.Wait()
	total := Result{Elapsed: time.Since(began)}
	answers := 0
	for _, part := range parts {
		answers += len(part.Latencies)
	}
	total.reserve(answers)
	for _, part := range parts {
		total.Messages += part.Messages
		total.Latencies = append(total.Latencies, part.Latencies...)
		total.Acks = append(total.Acks, part.Acks...)
		total.Refusals += part.Refusals
		if part.Refusal != nil {
			total.Refusal = part.Refusal
		}
	}
	return total, errors.Join(errs...)
}

func (l Load) dial() (*Conn, error) {
	conn, err := Dial(l.Broker)
	if err != nil {
		return nil, err
	}
	if err := conn.allow(l.Duration); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}

// pendingSend is a slot of a connection's window. Its opaque is its index modulo the window.
type pendingSend struct {
	opaque int
	id     ID
	queue  int
	sentAt time.Duration
}

// sendOn alternates one write that fills the window with one read of all the answers that have come.
func (l Load) sendOn(ctx context.Context, conn *Conn, index int, result *Result) error {
	window, free := make([]pendingSend, l.InFlight), make([]int, l.InFlight)
	for slot := range window {
		window[slot].opaque, free[slot] = slot, slot
	}
	series, queue, sends := newSeries(), index*len(l.Queues)/l.Connections, 0
	hasQuota := func() bool { return l.MaxSends == 0 || sends*l.Connections+index < l.MaxSends }
	began := time.Now()
	var out []byte
	for {
		if ctx.Err() == nil {
			now := time.Now()
			sentAt := now.Sub(began)
			for out = out[:0]; len(free) > 0 && hasQuota(); free = free[:len(free)-1] {
				send := &window[free[len(free)-1]]
				send.id, send.queue, send.sentAt = series+ID(sends), queue, sentAt
				out = appendSend(out, send.opaque, l.Queues[queue], send.id, now.UnixMilli())
				sends, queue = sends+1, (queue+1)%len(l.Queues)
			}
			// A failed write shows as a failed read, after the answers that came before it.
			_, _ = conn.socket.Write(out)
		}
		if len(free) == len(window) {
			return nil
		}
		var answeredAt time.Duration
		for first := true; first || conn.frames.buffered(); first = false {
			header, _, err := conn.frames.next()
			if err != nil {
				return err
			}
			if first {
				answeredAt = time.Since(began)
			}
			opaque := int(scanNumber(header, keyOpaque))
			slot := max(opaque, 0) % len(window)
			send := &window[slot]
			if send.opaque != opaque {
				return fmt.Errorf("an answer to no request: %s", header)
			}
			if result.note(header, send.id, send.queue, answeredAt-send.sentAt) && l.Progress != nil {
				l.Progress.Add(1)
			}
			send.opaque = (opaque + len(window)) % (len(window) << 16)
			free = append(free, slot)
		}
	}
}

func (r *Result) reserve(answers int) {
	r.Acks, r.Latencies = make([]Ack, 0, answers), make([]time.Duration, 0, answers)
}

// note records the answer to a send and reports whether it is an acknowledgement.
func (r *Result) note(header []byte, id ID, queue int, latency time.Duration) bool {
	if scanNumber(header, keyCode) != Success {
		r.Refusals++
		if r.Refusal == nil {
			r.Refusal = fmt.Errorf("a send was refused: %s", header)
		}
		return false
	}
	r.Messages++
	r.Acks = append(r.Acks, Ack{id, queue, scanNumber(header, keyQueueOffset)})
	r.Latencies = append(r.Latencies, latency)
	return true
}

// Drain reads each queue from offset 0 to ends[queue] again and again, 32 messages a pull with
// one pull in flight for each queue. It fails unless every offset comes, in order, so it is
// for a backlog that was just written: a queue with a hole takes ReadAll.
func (l Load) Drain(ctx context.Context, ends []int64) (Result, error) {
	return l.onEachConnection(ctx, func(ctx context.Context, conn *Conn, index int, result *Result) error {
		next, askedAt := make([]int64, len(l.Queues)), make([]time.Time, len(l.Queues))
		var out []byte
		inFlight := 0
		ask := func(queue int) {
			out, askedAt[queue] = appendPull(out, queue, l.Queues[queue], next[queue], 0), time.Now()
			inFlight++
		}
		for queue := index; queue < len(l.Queues); queue += l.Connections {
			ask(queue)
		}
		for ; inFlight > 0; inFlight-- {
			if len(out) > 0 && !conn.frames.buffered() {
				if _, err := conn.socket.Write(out); err != nil {
					return err
				}
				out = out[:0]
			}
			header, body, err := conn.frames.next()
			if err != nil {
				return err
			}
			queue := int(scanNumber(header, keyOpaque))
			if queue < 0 || queue >= len(next) || scanNumber(header, keyCode) != Success {
				return fmt.Errorf("a pull of the backlog was answered with %s", header)
			}
			count, err := countInOrder(body, next[queue])
			if err != nil {
				return fmt.Errorf("%s: %w", l.Queues[queue], err)
			}
			result.Messages += count
			result.Latencies = append(result.Latencies, time.Since(askedAt[queue]))
			next[queue] += int64(count)
			if next[queue] >= ends[queue] {
				next[queue] = 0
			}
			if ctx.Err() == nil {
				ask(queue)
			}
		}
		return nil
	})
}

// countInOrder counts the records of a pull reply, whose offsets must run on from first.
func countInOrder(records []byte, first int64) (count int, err error) {
	for ; len(records) > 0; count++ {
		var raw []byte
		raw, records, err = cutRecord(records)
		if err != nil {
			return 0, err
		}
		if want := first + int64(count); offsetOf(raw) != want {
			return 0, fmt.Errorf("offset %d came where %d was due", offsetOf(raw), want)
		}
	}
	return count, nil
}

// Wake sends one message at a time to the first queue, whose max offset is end, while a second
// connection waits there with a held pull. A latency runs from the send to the pull's answer.
func (l Load) Wake(ctx context.Context, end int64) (Result, error) {
	consumer, err := l.dial()
	if err != nil {
		return Result{}, err
	}
	defer consumer.Close()
	l.Connections = 1
	return l.onEachConnection(ctx, func(ctx context.Context, producer *Conn, _ int, result *Result) error {
		var out []byte
		for id := newSeries(); ctx.Err() == nil; id, end = id+1, end+1 {
			out = appendPull(out[:0], int(end), l.Queues[0], end, Patience/2)
			if _, err := consumer.socket.Write(out); err != nil {
				return err
			}
			// The pause lets the pull reach the broker. It varies so as not to fall in step with a broker that polls.
			time.Sleep(time.Millisecond + rand.N(time.Millisecond))
			out = appendSend(out[:0], int(end), l.Queues[0], id, time.Now().UnixMilli())
			sentAt := time.Now()
			if _, err := producer.socket.Write(out); err != nil {
				return err
			}
			header, body, err := consumer.frames.next()
			if err != nil {
				return err
			}
			latency := time.Since(sentAt)
			if count, err := countInOrder(body, end); err != nil || count != 1 {
				return fmt.Errorf("the pull held at offset %d was not answered with that one message: %s", end, header)
			}
			header, _, err = producer.frames.next()
			if err != nil {
				return err
			}
			result.note(header, id, 0, latency)
		}
		return nil
	})
}
