// Package demo injects faults into real brokers in a simulated cluster, shows how they
// recover, and audits the result. Only the demos can reach these faults: a node that
// `troupe start` runs has the real disk and network, and traces nothing.
package demo

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/troupemq/troupe/cmd/internal/audit"
	"github.com/troupemq/troupe/cmd/internal/sim"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/rpc"
)

const (
	// healTimeout is how long a broker gets to heal. It is far more than one needs, for busy machines.
	healTimeout = 20 * time.Second
	// LongestDuration bounds the log and the history, which are in memory.
	LongestDuration = 10 * time.Minute
)

// ErrBroken is the result of a demo in which a broker has broken a delivery promise.
var ErrBroken = errors.New("a promise was broken")

// Demo is a set-up and the faults to put it through.
type Demo struct {
	Name, Summary string
	description   string
	// start starts the brokers, and returns the steps of one round.
	start func(*run) ([]step, error)
}

// All lists the demos.
var All = []Demo{supervision, faults, failover}

// step is one fault. It says what it does and what comes of it, and fails if the broker does not heal.
type step func() error

// Options say how a demo runs.
type Options struct {
	// Seed fixes the load and the choices that faults make.
	Seed uint64
	// Duration is how long faults go on. Each comes at least once, and again if there is time.
	Duration time.Duration
	// Sabotage erases every disk before the audit, which must then fail.
	Sabotage bool
	Screen   *Screen
}

// run is one run of a demo.
type run struct {
	*sim.Cluster
	ctx     context.Context
	screen  *Screen
	log     *logState
	load    *sim.Load
	allowed audit.Allowance
	// consumer is nil unless the demo has one.
	consumer *consumer
}

// Run runs the demo. If ctx ends, it goes on to the audit after the current fault.
func (d Demo) Run(ctx context.Context, options Options) error {
	r := &run{ctx: ctx, screen: options.Screen, log: &logState{screen: options.Screen, lines: map[[2]string]string{}}}
	r.log.muted.Store(true)
	r.Cluster = sim.New(options.Seed, slog.New(&logHandler{logState: r.log}))
	defer r.close()
	r.screen.begin(fmt.Sprintf("troupe demo %s --seed %d", d.Name, options.Seed), d.description)
	steps, err := d.start(r)
	if err == nil {
		r.load, err = r.StartLoad(sim.Mix{Pause: 10 * time.Millisecond})
	}
	if err == nil && r.consumer != nil {
		err = r.consumer.start(r.load.History)
	}
	if err != nil {
		return fmt.Errorf("the demo cannot start: %w", err)
	}
	stop := r.screen.animate(r.panel)
	failure := r.runSteps(steps, options.Duration)
	r.log.muted.Store(true)
	r.load.Stop()
	stop()
	r.screen.print(append([]line{nil}, sideBySide(r.trees(), r.screen.columns(), false)...)...)
	if failure == nil && r.consumer != nil {
		failure = r.consumer.finish(r)
	}
	if failure == nil && options.Sabotage {
		failure = r.sabotage()
	}
	report, err := r.load.Finish(r.allowed)
	return r.conclude(report, errors.Join(failure, err))
}

// runSteps spreads whole rounds of the steps over the time.
func (r *run) runSteps(steps []step, duration time.Duration) error {
	began, count := time.Now(), len(steps)*max(1, int(duration/(2*time.Second))/len(steps))
	if err := r.awaitSends(began); err != nil {
		return err
	}
	r.log.muted.Store(false)
	for i := range count {
		// The time that is left is shared anew before each.
		pause := (duration - time.Since(began)) / time.Duration(count-i+1)
		if !rpc.Sleep(r.ctx, pause) {
			return nil
		}
		r.log.reset()
		if err := steps[i%len(steps)](); err != nil {
			return err
		}
	}
	return nil
}

func (r *run) close() {
	r.log.muted.Store(true)
	if r.consumer != nil {
		r.consumer.close()
	}
	if r.load != nil {
		r.load.Stop()
	}
	r.Close()
}

// await fails with what has not happened.
func await(what string, happened func() bool) error {
	if !sim.Await(healTimeout, happened) {
		return fmt.Errorf("waited %v in vain for %s", healTimeout, what)
	}
	return nil
}

// awaitSends waits until more sends are acknowledged than were under way at a time.
func (r *run) awaitSends(since time.Time) error {
	return await("sends to be acknowledged", func() bool { return r.load.History.Count(audit.Acknowledged, since) > sim.Queues })
}

// awaitRecovery waits for sends to flow, and tells how long that took.
func (r *run) awaitRecovery(since time.Time, format string, args ...any) error {
	if err := r.awaitSends(time.Now()); err != nil {
		return err
	}
	r.screen.healed("%s; sends flow within %s", fmt.Sprintf(format, args...), took(since))
	return nil
}

func took(since time.Time) string {
	if passed := time.Since(since); passed >= time.Second {
		return fmt.Sprintf("%.1fs", passed.Seconds())
	}
	return fmt.Sprintf("%dms", time.Since(since).Milliseconds())
}

func (r *run) sabotage() error {
	r.screen.fault("Sabotage: erase every disk, which no broker can survive")
	for _, n := range r.Nodes() {
		n.Wipe()
	}
	if err := r.StartAll(); err != nil {
		return err
	}
	return await("an empty topic", func() bool { return r.PutTopic(messages.PermRead) == nil })
}

// conclude prints the auditor's counts.
func (r *run) conclude(report audit.Report, failure error) error {
	if report.Replicas > 0 {
		r.screen.print(auditLines(report)...)
	}
	if failure != nil {
		return fmt.Errorf("%w: %w", ErrBroken, failure)
	}
	for _, fault := range audit.Faults {
		if found := report.Found[fault]; len(found) > 0 {
			return fmt.Errorf("%w: %s: %d, such as: %s", ErrBroken, fault, len(found), found[0])
		}
	}
	r.screen.print(nil, line{{"Every promise was kept.", good}})
	return nil
}

func auditLines(report audit.Report) []line {
	cell := func(count int, name string, tone tone) span { return span{fmt.Sprintf("%6d %-28s", count, name), tone} }
	told := []span{cell(report.Acknowledged, "acknowledged", plain), cell(report.Refused, "refused or rolled back", plain),
		cell(report.Uncertain, "uncertain", plain), cell(report.Consumed, "consumed", plain), cell(report.Replicas, "of the brokers read in full", plain)}
	if report.Damaged > 0 {
		told = append(told, cell(report.Damaged, "damaged, and reported", notable))
	}
	lines := []line{nil, {{"The auditor compared what clients were told with what is stored and consumed:", strong}}}
	for i, fault := range audit.Faults {
		left, right := span{fmt.Sprintf("%35s", ""), plain}, cell(len(report.Found[fault]), string(fault), good)
		if i < len(told) {
			left = told[i]
		}
		if len(report.Found[fault]) > 0 {
			right.tone = bad
		}
		lines = append(lines, line{left, right})
	}
	return lines
}
