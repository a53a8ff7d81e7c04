// Package host is streamhost as an application uses it.
package host

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"

	"github.com/streamhost/streamhost/bench/internal/work"
	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/core/config"
)

type message = core.Message[work.Order]

type app struct {
	host    *core.Host
	job     work.Job
	tally   *work.Tally
	outputs []*core.Sender[work.Order]
	asker   *core.Asker[work.Order, work.Order]
}

// New returns a host with a job's settings, which has yet to be started.
func New(j work.Job, options ...core.Option) (*core.Host, error) {
	cfg, err := config.Load(config.NoSearch(), config.Set(j.Set...))
	if err != nil {
		return nil, err
	}
	log := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
	return core.New(cfg, append(options, core.WithLogger(log))...)
}

// Open starts a host on the bindings "in" and "out", and any further pairs.
func Open(j work.Job, t *work.Tally, options ...core.Option) (work.Client, error) {
	h, err := New(j, options...)
	if err != nil {
		return nil, err
	}
	a := &app{host: h, job: j, tally: t}
	var poller *core.Poller[work.Order]
	switch {
	case j.Feature == work.Asking:
		a.asker = core.Ask[work.Order, work.Order](h, "out")
		core.Answer(h, "in", func(ctx context.Context, m message) (work.Order, error) { return m.Payload, a.handle(ctx, m) })
	case j.Feature == work.Polling:
		poller = core.Polled[work.Order](h, "in")
	case j.Mode == work.Process:
		core.Process(h, "in", "out", func(ctx context.Context, m message) (core.Reply, error) {
			o := m.Payload
			return core.ReplyWith(o, core.Key(o.Customer), core.Header(work.EventHeader, o.Event())), a.handle(ctx, m)
		})
	case j.Reads():
		core.Consume(h, "in", a.handle)
	}
	if j.Writes() && j.Mode != work.Process && a.asker == nil {
		a.outputs = append(a.outputs, core.Output[work.Order](h, "out"))
	}
	for i := 1; i < j.Pairs; i++ {
		core.Consume(h, fmt.Sprint("in", i), a.handle)
		a.outputs = append(a.outputs, core.Output[work.Order](h, fmt.Sprint("out", i)))
	}
	if j.Partitions > 1 && j.Broker != work.Kafka { // there the key decides
		core.PartitionBy(h, "out", func(m message) any { return m.Payload.Customer })
	}
	if err = h.Start(context.Background()); err == nil && poller != nil {
		go a.poll(poller)
	}
	return a, err
}

func (a *app) poll(poller *core.Poller[work.Order]) {
	var err error
	for err == nil {
		_, err = poller.Poll(context.Background(), a.handle)
	}
	a.tally.Fail(err)
}

var errOnPurpose = errors.New("failed on purpose")

func (a *app) handle(_ context.Context, m message) error {
	if m.Retries > 0 {
		return nil
	}
	a.tally.Got(m.Payload, m.Headers.Text(work.EventHeader))
	if a.job.Feature == work.AllFail || a.job.Feature == work.SomeFail && m.Payload.ID%100 == 0 {
		return errOnPurpose
	}
	return nil
}

func (a *app) Send(o work.Order) error {
	ctx, key, event := context.Background(), core.Key(o.Customer), core.Header(work.EventHeader, o.Event())
	if a.asker != nil {
		reply, err := a.asker.Ask(ctx, o, key, event)
		if err == nil && reply != o {
			err = fmt.Errorf("request %d got the reply to %d", o.ID, reply.ID)
		}
		return err
	}
	out := a.outputs[o.ID%len(a.outputs)]
	if a.job.Callers > 0 {
		return out.Send(ctx, o, key, event)
	}
	return out.SendAsync(ctx, o, key, event).Err()
}

func (a *app) Close() (err error) {
	for _, out := range a.outputs {
		err = errors.Join(err, out.Flush(context.Background()))
	}
	return errors.Join(err, a.host.Shutdown(context.Background()))
}
