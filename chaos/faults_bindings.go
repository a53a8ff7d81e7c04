//go:build linux

package main

import (
	"context"
	"errors"
	"time"

	"github.com/streamhost/streamhost/chaos/check"
	"github.com/streamhost/streamhost/chaos/journal"
)

// pastDeliveryLimit is more returns than a quorum queue allows a message by default.
const pastDeliveryLimit = 25

// consumer returns the processor or a member. The processor comes first in a run with seed 1.
func (f *fault) consumer() *process {
	p := f.pipeline[1+(f.turn+2)%3]
	f.Target = p.role
	return p
}

// whilePaused pauses bindings for the length of during.
func whilePaused(ctx context.Context, name string, during func() error, processes ...*process) error {
	tellAll := func(command string) (err error) {
		for _, p := range processes {
			err = errors.Join(err, p.tell(ctx, command+" "+name))
		}
		return err
	}
	if err := tellAll("pause-binding"); err != nil {
		return err
	}
	return errors.Join(during(), tellAll("resume-binding"))
}

// holdUp lets time pass while a consumer keeps messages unacked: with a short consumer timeout,
// enough for the broker to take them back more often than the delivery limit allows.
func (f *fault) holdUp(ctx context.Context, p *process) error {
	if f.setup.consumerTimeout == 0 {
		return sleep(ctx, f.upTo(2*time.Second))
	}
	for range pastDeliveryLimit {
		f.allow(p)
	}
	return f.withBacklog(ctx, func() error { return sleep(ctx, pastDeliveryLimit*(f.setup.consumerTimeout+timeoutCheckInterval)) })
}

// withBacklog lets a backlog build up, and then pauses the sender for the length of during. Each
// partition gets less than a window, so that its consumer always has room to fetch all of it.
func (f *fault) withBacklog(ctx context.Context, during func() error) error {
	sender := f.pipeline[0]
	if err := errors.Join(f.awaitConfirmed(ctx, journal.Partitions*f.setup.inputWindow()*3/4), sender.tell(ctx, "pause")); err != nil {
		return err
	}
	return errors.Join(during(), sender.tell(ctx, "resume"))
}

func (f *fault) pauseInput(ctx context.Context) error {
	p := f.consumer()
	return whilePaused(ctx, p.input, func() error { return f.holdUp(ctx, p) }, p)
}

func (f *fault) slowHandler(ctx context.Context) error {
	p := f.consumer()
	return errors.Join(p.tell(ctx, "slow 50ms"), f.holdUp(ctx, p), p.tell(ctx, "slow 0"))
}

// cutWhilePaused cuts all connections again and again, while an input has messages that it has not started.
func (f *fault) cutWhilePaused(ctx context.Context) error {
	p := f.consumer()
	cutOften := func() error {
		for range pastDeliveryLimit {
			if err := errors.Join(sleep(ctx, 400*time.Millisecond), f.cut(ctx)); err != nil {
				return err
			}
		}
		return nil
	}
	return whilePaused(ctx, p.input, func() error { return f.withBacklog(ctx, cutOften) }, p)
}

// pauseOutput pauses the processor's or the sender's. On Kafka another processor then joins,
// and must get its half of the work.
func (f *fault) pauseOutput(ctx context.Context) error {
	p := f.pipeline[f.turn%2]
	f.Target = p.role
	var joiner *process
	err := whilePaused(ctx, p.output, func() (err error) {
		err = sleep(ctx, f.upTo(2*time.Second))
		if err != nil || f.setup.binder != kafka || p.role != "processor" {
			return err
		}
		// It gives back the inputs whose results wait: in the output, and in its one handler.
		f.Allowed[check.Processor] += f.setup.outputWindow() + 1
		if joiner, err = f.launch(p.spec); err != nil {
			return err
		}
		return f.expectProgress(ctx, 20*time.Second, check.Progress{Partitions: journal.Partitions / 2})
	}, p)
	if err != nil || joiner == nil {
		return err
	}
	_, err = joiner.answer(ctx)
	return errors.Join(err, joiner.stop(ctx))
}

// stuckHandler blocks one of a member's two handlers. When that partition has a backlog of several
// windows, all the others must still flow.
func (f *fault) stuckHandler(ctx context.Context) error {
	p := f.pipeline[2+f.turn%2]
	f.Target = p.role
	if err := p.tell(ctx, "stick"); err != nil {
		return err
	}
	if err := p.awaitVitals(ctx, "a handler to get stuck", func(v journal.Vitals) bool { return v.Stuck }); err != nil {
		return err
	}
	return errors.Join(f.awaitConfirmed(ctx, 3*f.setup.inputWindow()*journal.Partitions),
		f.expectProgress(ctx, 20*time.Second, check.Progress{Partitions: journal.Partitions - 1}), p.tell(ctx, "unstick"))
}

// expectProgress gives messages that are sent from now on a limited time to be handled. Whether
// they were is for the checker to say.
func (f *fault) expectProgress(ctx context.Context, limit time.Duration, want check.Progress) error {
	want.From, f.Progress = journal.Now(), &want
	defer func() { want.Until = journal.Now() }()
	return await(ctx, "progress", func() (bool, error) {
		err, flowing := f.follow(), 0
		for partition, sent := range f.lastHandledIn {
			if partition >= want.First && sent >= want.From {
				flowing++
			}
		}
		return flowing >= want.Partitions || journal.Now() > want.From+int64(limit), err
	})
}
