package forward

import (
	"context"
	"errors"
	"strconv"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/streamhost/streamhost/bench/internal/host"
	"github.com/streamhost/streamhost/bench/internal/work"
	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/core/outbox"
	"github.com/streamhost/streamhost/core/outbox/pgxoutbox"
)

// hostOutbox has a host to store the rows and another to relay them, unless the commits are lone ones.
type hostOutbox struct {
	job  work.Job
	pool *pgxpool.Pool
	host *core.Host
	out  *outbox.Sender[pgx.Tx, work.Order]
}

func openOutbox(j work.Job, pool *pgxpool.Pool) (forwarder, error) {
	o := &hostOutbox{job: j, pool: pool}
	return o, o.open(j.Feature == work.LoneCommits)
}

func (o *hostOutbox) open(relaying bool) (err error) {
	j := o.job
	j.Set = append([]string{"spring.cloud.stream.bindings.out.producer.auto-startup=" + strconv.FormatBool(relaying)}, j.Set...)
	if o.host, err = host.New(j); err != nil {
		return err
	}
	o.out = outbox.Output[work.Order](outbox.New(o.host, pgxoutbox.Postgres(o.pool), outbox.Migrate()), "out")
	return o.host.Start(context.Background())
}

func (o *hostOutbox) start() error { return errors.Join(o.close(), o.open(true)) }
func (o *hostOutbox) close() error { return o.host.Shutdown(context.Background()) }

// pipelinedTx gathers statements, so that filling a table takes less of a run.
type pipelinedTx struct {
	pgx.Tx
	batch pgx.Batch
}

func (p *pipelinedTx) Exec(_ context.Context, query string, args ...any) (pgconn.CommandTag, error) {
	p.batch.Queue(query, args...)
	return pgconn.CommandTag{}, nil
}

func (o *hostOutbox) store(ctx context.Context, orders []work.Order) error {
	return pgx.BeginFunc(ctx, o.pool, func(tx pgx.Tx) error {
		gathered := &pipelinedTx{Tx: tx}
		if o.job.Feature != work.LoneCommits {
			tx = gathered
		}
		for _, order := range orders {
			if err := outbox.Send(ctx, tx, o.out, order, core.Key(order.Customer), core.Header(work.EventHeader, order.Event())); err != nil {
				return err
			}
		}
		return tx.SendBatch(ctx, &gathered.batch).Close()
	})
}
