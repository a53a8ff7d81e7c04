package function

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/netresearch/go-cron"

	"github.com/streamhost/streamhost/core/config"
	"github.com/streamhost/streamhost/core/internal/binders"
	"github.com/streamhost/streamhost/core/internal/failure"
	"github.com/streamhost/streamhost/core/internal/message"
	"github.com/streamhost/streamhost/core/internal/outbound"
	"github.com/streamhost/streamhost/core/internal/plan"
	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/wake"
)

// springCron reads six fields, with seconds first.
var springCron = cron.MustNewParser(cron.Second | cron.Minute | cron.Hour | cron.Dom | cron.Month | cron.Dow |
	cron.Descriptor | cron.DowNth | cron.DowLast | cron.DomL | cron.DomW)

// Supplier calls a function on a schedule.
type Supplier struct {
	name    string
	log     *slog.Logger
	codec   *message.Codec
	binding config.Binding
	output  *outbound.Output // nil when the chain ends in a consumer
	supply  message.Handler
	next    Sink
	cron    cron.Schedule
	// supplied is set when the first function has returned something.
	supplied bool
	unsent   binders.Problem

	quit      context.Context
	stopCalls context.CancelFunc
	running   sync.WaitGroup
}

// Supplier returns one for a planned chain.
func (b Builder) Supplier(chain plan.Chain) (*Supplier, error) {
	first := b.first(chain)
	last, err := b.sink(chain)
	if err != nil {
		return nil, err
	}
	s := &Supplier{
		name: first.Name, log: b.Outputs.Telemetry.Log.With("supplier", first.Name), codec: b.Outputs.Codec,
		next: b.into(chain.Functions[1:], last), stopCalls: func() {},
	}
	s.supply = first.Handler(s.insist)
	if chain.Output != nil {
		s.binding = chain.Output.Binding
		s.output, err = b.Outputs.Get(*chain.Output)
	} else {
		s.binding, err = plan.Resolve(b.Outputs.Config, first.Name, plan.OutputSuffix, plan.UnlessConfigured)
	}
	if expression := s.binding.Producer.Poller.Cron; err == nil && expression != "" {
		if s.cron, err = springCron.Parse(expression); err != nil {
			return nil, fmt.Errorf("supplier %q: poller.cron %q: %w; want six fields, with seconds first", first.Name, expression, err)
		}
	}
	return s, err
}

// Start makes calls, whose contexts have the given values, until quit ends.
func (s *Supplier) Start(values, quit context.Context) {
	calls, stopCalls := context.WithCancel(values)
	s.quit, s.stopCalls = quit, stopCalls
	poller := s.binding.Producer.Poller
	s.running.Go(func() {
		for wait := s.until(poller.InitialDelay); wake.Sleep(quit, wait); wait = s.until(poller.FixedDelay) {
			for n := 0; (n < poller.MaxMessagesPerPoll || poller.MaxMessagesPerPoll < 0) && s.mayCall(); n++ {
				if err := s.call(calls); err != nil && calls.Err() == nil {
					s.log.Error("supplier failed", "error", failure.Reason(err))
					break
				}
				if !s.supplied {
					break
				}
			}
		}
	})
}

func (s *Supplier) until(delay time.Duration) time.Duration {
	if s.cron == nil {
		return delay
	}
	if next := s.cron.Next(time.Now()); !next.IsZero() {
		return time.Until(next)
	}
	return 1 << 62
}

func (s *Supplier) mayCall() bool {
	running, paused := true, false
	if s.output != nil {
		running, paused = s.output.State()
	}
	return s.quit.Err() == nil && running && !paused
}

func (s *Supplier) call(ctx context.Context) (err error) {
	defer failure.Catch(&err)
	s.supplied = false
	raw := &sdk.Delivery{Message: sdk.Message{ContentType: s.binding.ContentType, Partition: sdk.NoPartition}}
	return s.supply(ctx, message.Message{Raw: raw, Codec: s.codec, Attempt: 1})
}

// insist passes a supplied message on until that succeeds, since there is no
// broker to give it back to.
func (s *Supplier) insist(ctx context.Context, from message.Message, payload any, options []outbound.Option) error {
	s.supplied = true
	c := s.binding.Consumer
	policy := failure.Policy{InitialWait: c.BackOffInitialInterval, MaxWait: c.BackOffMaxInterval, Multiplier: c.BackOffMultiplier}
	for attempt := 1; ; attempt++ {
		err := func() (err error) {
			defer failure.Catch(&err)
			return s.next(ctx, from, payload, options)
		}()
		if err == nil {
			return nil
		}
		if s.quit.Err() == nil {
			if failure.KindOf(err) == failure.Permanent || errors.Is(err, sdk.ErrRefused) && !failure.IsMarked(err) {
				return err
			}
			s.log.Warn("a supplied message failed, and will be tried again", "error", failure.Reason(err))
		}
		if !wake.Sleep(s.quit, max(policy.Wait(attempt), failure.MinRequeueWait)) {
			s.unsent.Set(fmt.Errorf("supplier %q: its last message was not delivered: %w", s.name, err))
			return err
		}
	}
}

// Close waits for the last call. Its context is the grace period.
func (s *Supplier) Close(ctx context.Context) error {
	binders.Wait(ctx, &s.running)
	s.stopCalls()
	last, cancel := binders.Lingering(ctx)
	defer cancel()
	binders.Wait(last, &s.running)
	return s.unsent.Get()
}
