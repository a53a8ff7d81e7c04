package core

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/netresearch/go-cron"

	"github.com/streamhost/streamhost/core/config"
	"github.com/streamhost/streamhost/sdk"
)

// springCron reads six fields, with seconds first.
var springCron = cron.MustNewParser(cron.Second | cron.Minute | cron.Hour | cron.Dom | cron.Month | cron.Dow |
	cron.Descriptor | cron.DowNth | cron.DowLast | cron.DomL | cron.DomW)

// supplier calls a function on a schedule.
type supplier struct {
	host    *Host
	name    string
	log     *slog.Logger
	binding config.Binding
	output  *output // nil when the chain ends in a consumer
	supply  stage
	cron    cron.Schedule
	// supplied is set when the first function has returned something.
	supplied bool
	unsent   problem

	stopCalls context.CancelFunc
	running   sync.WaitGroup
}

func (h *Host) newSupplier(chain []*function, out *output) (s *supplier, err error) {
	first := *chain[0]
	s = &supplier{host: h, name: first.name, log: h.log.With("supplier", first.name), output: out, stopCalls: func() {}}
	first.chain = func(next sink) stage {
		return chain[0].chain(func(ctx context.Context, _ *attempt, d *sdk.Delivery, result Reply) error {
			s.supplied = true
			return s.insist(ctx, next, d, result)
		})
	}
	s.supply = h.compose(append([]*function{&first}, chain[1:]...), out.sink)
	if out != nil {
		s.binding = out.config
	} else if s.binding, err = h.resolve(first.name, outputSuffix, unlessConfigured); err != nil {
		return nil, err
	}
	if expression := s.binding.Producer.Poller.Cron; expression != "" {
		if s.cron, err = springCron.Parse(expression); err != nil {
			return nil, fmt.Errorf("supplier %q: poller.cron %q: %w; want six fields, with seconds first", first.name, expression, err)
		}
	}
	return s, nil
}

func (s *supplier) start() {
	var calls context.Context
	calls, s.stopCalls = context.WithCancel(s.host.values)
	poller := s.binding.Producer.Poller
	s.running.Go(func() {
		for wait := s.until(poller.InitialDelay); sleep(s.host.quit, wait); wait = s.until(poller.FixedDelay) {
			for n := 0; (n < poller.MaxMessagesPerPoll || poller.MaxMessagesPerPoll < 0) && s.mayCall(); n++ {
				if err := s.call(calls); err != nil && calls.Err() == nil {
					s.log.Error("supplier failed", "error", reasonOf(err))
					break
				}
				if !s.supplied {
					break
				}
			}
		}
	})
}

func (s *supplier) until(delay time.Duration) time.Duration {
	if s.cron == nil {
		return delay
	}
	if next := s.cron.Next(time.Now()); !next.IsZero() {
		return time.Until(next)
	}
	return 1 << 62
}

func (s *supplier) mayCall() bool {
	return s.host.quit.Err() == nil && (s.output == nil || s.output.state() == Running)
}

func (s *supplier) call(ctx context.Context) (err error) {
	defer catch(&err)
	s.supplied = false
	return s.supply(ctx, nil, &sdk.Delivery{Message: sdk.Message{ContentType: s.binding.ContentType, Partition: NoPartition}}, nil)
}

// insist passes a supplied message on until that succeeds, since there is no
// broker to give it back to.
func (s *supplier) insist(ctx context.Context, next sink, d *sdk.Delivery, result Reply) error {
	for wait := s.binding.Consumer.BackOffInitialInterval; ; wait = min(2*wait, s.binding.Consumer.BackOffMaxInterval) {
		err := func() (err error) {
			defer catch(&err)
			return next(ctx, nil, d, result)
		}()
		if err == nil || skipped(err) {
			return nil
		}
		if s.host.quit.Err() == nil {
			if is[permanentError](err) || errors.Is(err, ErrRefused) {
				return err
			}
			s.log.Warn("a supplied message failed, and will be tried again", "error", reasonOf(err))
		}
		if !sleep(s.host.quit, max(wait, minRequeueWait)) {
			s.unsent.set(fmt.Errorf("supplier %q: its last message was not delivered: %w", s.name, err))
			return err
		}
	}
}

func (s *supplier) close(ctx context.Context) error {
	wait(ctx, &s.running)
	s.stopCalls()
	last, cancel := lingering(ctx)
	defer cancel()
	wait(last, &s.running)
	return s.unsent.get()
}
