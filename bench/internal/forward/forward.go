// Package forward has the contestants that relay an outbox in PostgreSQL.
package forward

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/streamhost/streamhost/bench/internal/peer"
	"github.com/streamhost/streamhost/bench/internal/work"
)

// forwarder is an outbox whose relay waits for start.
type forwarder interface {
	// store commits orders in one transaction.
	store(ctx context.Context, orders []work.Order) error
	start() error
	close() error
}

type relay struct {
	box    forwarder
	reader work.Client

	mu        sync.Mutex
	latencies []time.Duration
}

// Open fills an outbox in the job's schema, and starts its relay and a raw reader of the output.
func Open(j work.Job, t *work.Tally) (work.Client, error) {
	ctx, r := context.Background(), &relay{}
	pool, err := pgxpool.New(ctx, j.Database+"&pool_max_conns=32")
	if err != nil {
		return nil, err
	}
	reading := j
	reading.Mode = work.Consume
	if r.reader, err = peer.OpenRaw(reading, t); err != nil {
		return nil, err
	}
	if j.Client == "watermill" {
		r.box, err = openWatermill(j, pool)
	} else {
		r.box, err = openOutbox(j, pool)
	}
	if err != nil {
		return nil, err
	}
	order := work.Orders(j.Size)
	if j.Feature == work.LoneCommits {
		go func() { t.Fail(r.commitAlone(ctx, order, t)) }()
		return r, nil
	}
	for n := 0; n < j.Count; {
		var orders []work.Order
		for ; n < j.Count && len(orders) < 1000; n++ {
			orders = append(orders, order(n))
		}
		if err := r.box.store(ctx, orders); err != nil {
			return nil, err
		}
	}
	if _, err := pool.Exec(ctx, "CHECKPOINT"); err != nil { // so that nobody pays for the filling
		return nil, err
	}
	return r, r.box.start()
}

// commitAlone times each row from the return of its commit to the reader, which is later than the broker.
func (r *relay) commitAlone(ctx context.Context, order func(int) work.Order, t *work.Tally) error {
	random := rand.New(rand.NewPCG(1, 1))
	for n := 0; ; n++ {
		time.Sleep(time.Duration(50+random.IntN(100)) * time.Millisecond)
		if err := r.box.store(ctx, []work.Order{order(n)}); err != nil {
			return err
		}
		committed := time.Now()
		for t.Count() <= n {
			time.Sleep(200 * time.Microsecond) // A loop of precise sleeps would hold up the relay's timers.
		}
		r.mu.Lock()
		r.latencies = append(r.latencies, time.Since(committed))
		r.mu.Unlock()
	}
}

// Latency is the median of the lone commits.
func (r *relay) Latency() time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.latencies) == 0 {
		return 0
	}
	return slices.Sorted(slices.Values(r.latencies))[len(r.latencies)/2]
}

func (r *relay) Send(work.Order) error { return errors.ErrUnsupported }
func (r *relay) Close() error          { return errors.Join(r.box.close(), r.reader.Close()) }
