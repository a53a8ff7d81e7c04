package core_test

import (
	"errors"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/internal/testkit"
)

func TestStartUpSaysWhatEachBindingMeans(t *testing.T) {
	var log testkit.Transcript
	host := newRig(t).hostWith([]core.Option{core.WithLogger(slog.New(slog.NewTextHandler(&log, nil)))},
		"bindings.in.destination=orders", "bindings.in.group=g", "bindings.in.consumer.partitioned=true", "instance-count=3", "instance-index=2",
		"bindings.in.consumer.back-off-initial-interval=1m", "bindings.out.producer.partition-key-expression=payload", "bindings.out.producer.partition-count=4")
	var got seen[int]
	core.Consume(host, "in", got.handle)
	core.Consume(host, "forgotten", got.handle)
	core.Output[int](host, "out")
	must(t, host.Start(t.Context()))
	mentions(t, errors.New(log.String()),
		`msg=input binding=in destination=orders group=g binder=memory partitions="[2] of 3"`,
		"msg=output binding=out destination=out binder=memory partitions=4",
		"set streamhost.bindings.forgotten.group", "each wait is cut to back-off-max-interval, which is 10s")
}

func TestTheVerdictsOfASlowVisitTakeEffectAtItsPace(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := newRig(t)
		r.publishBodies("in", "a", "b", "c")
		host := r.host("bindings.in.group=g")
		core.Consume(host, "in", new(seen[int]).handle)
		must(t, host.Start(t.Context()))
		time.Sleep(time.Second)
		var received []int64
		must(t, host.VisitParked(t.Context(), "in", func(core.ParkedMessage) (core.Verdict, error) {
			time.Sleep(time.Second)
			synctest.Wait()
			received = append(received, status(t, host, "in").Received)
			return core.Replay, nil
		}))
		equal(t, received, []int64{3, 4, 5})
	})
}
