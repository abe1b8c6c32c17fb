//go:build linux

package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/troupemq/troupe/cmd/internal/rmqclient"
	"github.com/troupemq/troupe/messages"
)

const (
	// The log has this many stretches of timers, each followed by ordinary messages.
	stretches = 20
	// An ordinary message for so many timers takes more room than they do, so that deleting pays for the copies.
	timersPerMessage = 3

	everyHour  = "00;01;02;03;04;05;06;07;08;09;10;11;12;13;14;15;16;17;18;19;20;21;22;23"
	probePause = 10 * time.Millisecond
	// passTimeout, with a minute more, ends the wait for a pass that does not come.
	passTimeout = 10 * time.Minute
)

func timersAndRetention(ctx context.Context, b *bench) (table, error) {
	return b.tenfold("Pending timers in the segments that retention deletes", b.scaled(1_000_000), func(n *server, count int, c *column) error {
		queues, err := createQueues(ctx, n.Broker, "retention", 3)
		if err != nil {
			return err
		}
		each := max(1, count/stretches)
		for range stretches {
			if err := storeTimers(ctx, n, queues[0], each, withinADay); err != nil {
				return err
			}
			if _, err := send(ctx, n.Broker, queues[:1], 1+each/timersPerMessage); err != nil {
				return err
			}
		}
		n.Set("fileReservedTime=0", "deleteWhen="+everyHour, "cleanResourceInterval=100")
		if err := n.checkpoint(); err != nil {
			return err
		}

		probe := probe{sendQueue: queues[1], timerQueue: queues[2]}
		pass, err := n.costOf(func() error { return probe.untilDeleted(ctx, n, time.Minute+b.lasting(passTimeout)) })
		if err != nil {
			return err
		}
		c.time("the pass", pass.elapsed, proportional)
		c.time("CPU a timer", pass.cpu/time.Duration(count), level)
		c.time("a send meanwhile, p50", percentile(probe.sends, 50), level)
		c.time("a send meanwhile, p99", percentile(probe.sends, 99), level)
		c.time("a due timer meanwhile, p50", percentile(probe.timers, 50), level)
		c.time("a due timer meanwhile, p99", percentile(probe.timers, 99), level)
		if err := n.noteMemory(c, level); err != nil {
			return err
		}
		return expectPending(ctx, n, each*stretches)
	})
}

// withinADay is the delay of a timer that does not come due while a case runs.
func withinADay() time.Duration { return time.Hour + rand.N(24*time.Hour) }

// probe times sends, and timers from when they are sent until they are in their queue.
type probe struct {
	sendQueue, timerQueue rmqclient.Queue
	sends, timers         []time.Duration
}

// untilDeleted probes, at least once, until the node logs that it has deleted segments.
func (p *probe) untilDeleted(ctx context.Context, n *server, timeout time.Duration) error {
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, errors.New("retention has deleted nothing"))
	defer cancel()
	return rmqclient.With(n.Broker, func(conn *rmqclient.Conn) error {
		for len(p.sends) == 0 || !strings.Contains(n.Stderr(), "deleted expired segments") {
			if err := p.once(ctx, conn); err != nil {
				return err
			}
			if pause(ctx, probePause) != nil {
				return context.Cause(ctx)
			}
		}
		return nil
	})
}

func (p *probe) once(ctx context.Context, conn *rmqclient.Conn) error {
	message := rmqclient.Message{Body: []byte("probe")}
	began := time.Now()
	if _, err := conn.Send(p.sendQueue, message); err != nil {
		return err
	}
	p.sends = append(p.sends, time.Since(began))

	message.Properties = rmqclient.Fields{messages.PropertyDelayMS: "1"}
	began = time.Now()
	if _, err := conn.Send(p.timerQueue, message); err != nil {
		return err
	}
	for {
		delivered, err := conn.MaxOffset(p.timerQueue)
		if err != nil {
			return err
		}
		if delivered > int64(len(p.timers)) {
			p.timers = append(p.timers, time.Since(began))
			return nil
		}
		if err := pause(ctx, time.Millisecond); err != nil {
			return err
		}
	}
}
