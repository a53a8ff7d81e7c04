//go:build linux

package main

import (
	"context"
	"encoding/binary"
	"errors"
	"log"
	"log/slog"
	"reflect"
	"strconv"
	"time"

	"github.com/streamhost/streamhost/chaos/journal"
	"github.com/streamhost/streamhost/core"
)

// Every so many messages, a member's handler fails for good, fails once, or takes a millisecond.
// They are primes, so that each partition gets its share.
const poisonEvery, flakyEvery, slowEvery = 1999, 997, 7

// A message's payload starts with its ID and the time when it was sent.
type message = core.Message[[]byte]

func idOf(m message) journal.ID { return journal.ID(binary.BigEndian.Uint64(m.Payload)) }

func (a *app) record(event journal.Event, m message) {
	sent := int64(binary.BigEndian.Uint64(m.Payload[8:]))
	if err := journal.Append(a.journal, journal.Entry{Event: event, ID: idOf(m), Sent: sent, At: journal.Now(), Partition: m.Partition}); err != nil {
		log.Fatal(err)
	}
}

// register sets up the role, and returns what it does once the host runs.
func (a *app) register() func(context.Context) {
	partition := func(m message) any {
		if *keys > 0 {
			return idOf(m).Sequence() % *keys
		}
		return idOf(m).Key()
	}
	switch *role {
	case "sender":
		out := core.Output[[]byte](a.host, "source")
		core.PartitionBy(a.host, "source", partition)
		core.OnSend(a.host, "source", func(m message, outcome error) {
			if outcome == nil {
				a.record(journal.Confirmed, m)
			} else {
				a.record(journal.NotSent, m)
			}
		})
		return func(ctx context.Context) {
			a.send(ctx, out)
			_ = out.Flush(context.Background()) // the journal has the failures, so Shutdown need not report them
		}
	case "processor":
		core.PartitionBy(a.host, "forward", partition)
		core.OnSend(a.host, "forward", func(m message, outcome error) {
			if errors.Is(outcome, core.ErrUnroutable) {
				a.record(journal.Unroutable, m)
			}
		})
		core.Process(a.host, "take", "forward", func(_ context.Context, m message) ([]byte, error) {
			a.work(m)
			a.record(journal.Processed, m)
			return m.Payload, nil
		})
	case "transactor":
		a.registerTransactor()
	case "member":
		core.Consume(a.host, "sink", a.handle)
	case "retrier":
		core.Consume(a.host, "sink", func(_ context.Context, m message) error {
			// This program is also built against the release, which lacks the field.
			if retries := int(reflect.ValueOf(m).FieldByName("Retries").Int()); retries < idOf(m).Failures() {
				a.record(journal.Failed+journal.Event(retries), m)
				return errors.New("not yet")
			}
			a.record(journal.Handled, m)
			return nil
		})
	case "failing":
		slog.SetLogLoggerLevel(slog.LevelError) // or each message would have a line
		core.Consume(a.host, "sink", func(context.Context, message) error { return errors.New("down") })
	case "stalled":
		a.paused.Store(true)
		core.Consume(a.host, "take", func(ctx context.Context, _ message) error {
			for a.paused.Load() && ctx.Err() == nil {
				time.Sleep(10 * time.Millisecond)
			}
			return ctx.Err()
		})
	case "many":
		for i := range *count / 2 {
			core.Process(a.host, "in"+strconv.Itoa(i), "out"+strconv.Itoa(i),
				func(_ context.Context, m message) ([]byte, error) { return m.Payload, nil })
		}
	default:
		log.Fatalf("unknown role %q", *role)
	}
	return func(context.Context) {}
}

// work takes as long as the application has been told to. A handler never gets stuck in the last
// partition, which members share on RabbitMQ.
func (a *app) work(m message) {
	time.Sleep(time.Duration(a.slow.Load()))
	if idOf(m).Partition() == journal.Partitions-1 || !a.stick.CompareAndSwap(true, false) {
		return
	}
	a.stuck.Store(true)
	for a.stuck.Load() {
		time.Sleep(10 * time.Millisecond)
	}
}

func (a *app) handle(_ context.Context, m message) error {
	a.work(m)
	switch n := idOf(m).Sequence(); {
	case n%poisonEvery == 0:
		a.record(journal.Rejected, m)
		return core.Permanent(errors.New("poison"))
	case n%flakyEvery == 0 && m.Attempt == 1:
		return errors.New("flaky")
	case n%slowEvery == 0:
		time.Sleep(time.Millisecond)
	}
	a.record(journal.Handled, m)
	return nil
}

// send keeps to the rate, and after a hold-up goes at most twice as fast until it has caught up.
func (a *app) send(ctx context.Context, out *core.Sender[[]byte]) {
	const ticks = 50
	patient, cancel := context.WithTimeout(context.Background(), time.Hour)
	defer cancel()
	var options []core.SendOption
	if *delay > 0 {
		options = append(options, core.Delay(*delay))
	}
	began := time.Now()
	for n, tick := 0, time.Tick(time.Second/ticks); n < *count && ctx.Err() == nil; <-tick {
		due := min(int(time.Since(began).Seconds()*float64(*rate)), n+2**rate/ticks+1, *count)
		for ; n < due && ctx.Err() == nil && !a.paused.Load(); n++ {
			payload := make([]byte, *size)
			binary.BigEndian.PutUint64(payload, uint64(journal.NewID(*incarnation, n+1)))
			binary.BigEndian.PutUint64(payload[8:], uint64(journal.Now()))
			out.SendAsync(patient, payload, options...) // OnSend has the outcome
		}
	}
}

// listParked journals what is parked. A lister only looks, since what it sees may yet be lost.
func (a *app) listParked(ctx context.Context) error {
	visit := func(m core.ParkedMessage) (core.Verdict, error) {
		if *role == "lister" {
			return core.Keep, nil
		}
		if id := idOf(m.Message); id.Sequence()%poisonEvery != 0 {
			log.Printf("message %d of sender %d was parked: %s", id.Sequence(), id.Sender(), m.Reason)
		}
		a.record(journal.Parked, m.Message)
		return core.Keep, nil
	}
	return errors.Join(a.host.VisitParked(ctx, "take", visit), a.host.VisitParked(ctx, "sink", visit), a.host.Shutdown(ctx))
}
