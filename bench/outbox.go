package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/core/config"
	"github.com/streamhost/streamhost/core/outbox"
	"github.com/streamhost/streamhost/core/outbox/pgxoutbox"
	"github.com/streamhost/streamhost/internal/testbroker"
)

// relaying sends the rows of an outbox in PostgreSQL to Out, where the raw client checks and times them.
const relaying mode = "relay"

// idle commits one message at a time, where other jobs start with all their rows waiting.
const idle = "idle"

func outboxScenarios() (all []scenario) {
	rows := func(broker, name string, k kind, client string, count int) contestant {
		return field{broker, relaying, 0}.entry(name, k, client).with(name, func(j *job) { j.Keys, j.Warm, j.Count = 1000, count/10, count })
	}
	for _, broker := range []string{rabbit, kafka} {
		sharded := rows(broker, "Watermill, tuned, 20 tables", goTuned, "watermill", 10_000)
		sharded.job.Callers = 20
		all = append(all, scenario{
			name:        brokerNames[broker] + " outbox relay",
			contestants: []contestant{rows(broker, plain, ours, "streamhost", 40_000), rows(broker, "Watermill, tuned", goTuned, "watermill", 3000), sharded},
			targets:     []target{faster(2, "Watermill's tuned SQL forwarder", goTuned)},
		})
		lone := rows(broker, plain, ours, "streamhost", 50).with(plain, func(j *job) { j.Feature = idle })
		all = append(all, scenario{
			name: brokerNames[broker] + " outbox, commit to reader when idle", paced: true, contestants: []contestant{lone},
			targets: []target{{ours: plain, baseline: "a median of 10 ms", fixed: 1.0 / 10, metric: func(f figures) float64 { return 1 / f.P50 }, ratio: 1}},
		})
	}
	const few = "streamhost, 100,000 rows"
	return append(all, scenario{
		name: "Kafka outbox, a million rows waiting", mostRounds: 2,
		contestants: []contestant{rows(kafka, plain, ours, "streamhost", 1_000_000), rows(kafka, few, undisturbed, "streamhost", 100_000)},
		targets:     []target{faster(1, "100,000 rows waiting", undisturbed)},
	})
}

// measureRelay makes one run of the job's own size.
func (r *runner) measureRelay(ctx context.Context) (f figures, err error) {
	j := r.job
	if os.Getenv(testbroker.EnvPostgres) == "" {
		return f, fmt.Errorf("%s is not set: use make bench, or make brokers-up and source .brokers/env", testbroker.EnvPostgres)
	}
	scale := r.span / runSeconds
	j.Warm, j.Count = max(1, int(float64(j.Warm)*scale)), max(1, int(float64(j.Count)*scale))
	if r.made, err = provide(&j); err == nil {
		f, err = r.inWorker(ctx, j)
	}
	if err != nil {
		err = errors.Join(err, r.logged())
	}
	return f, errors.Join(err, r.release())
}

// forwarder is an outbox whose relay waits for start.
type forwarder interface {
	// store commits the messages from one number up to another.
	store(ctx context.Context, from, to int) error
	start() error
	close() error
}

func timeRelay(j job) (f figures, err error) {
	ctx := context.Background()
	var opened closers
	defer func() { err = errors.Join(err, opened.close()) }()
	pool, err := pgxpool.New(ctx, os.Getenv(testbroker.EnvPostgres)+"&pool_max_conns=32&search_path="+j.Out)
	if err != nil {
		return f, err
	}
	opened.add(func() error {
		defer pool.Close()
		_, err := pool.Exec(ctx, "DROP SCHEMA "+j.Out+" CASCADE")
		return err
	})
	if _, err := pool.Exec(ctx, "CREATE SCHEMA "+j.Out); err != nil {
		return f, err
	}
	t := newTally(j)
	if j.Feature == idle { // each message is a phase
		t.ends = nil
		for n := range j.total() {
			t.ends = append(t.ends, n+1)
		}
	}
	reader, err := openRaw(j.raw(consume, j.Out), t)
	if err != nil {
		return f, err
	}
	opened.add(reader.close)
	box, err := map[string]func(job, *pgxpool.Pool) (forwarder, error){"streamhost": openOutbox, "watermill": openForwarder}[j.Client](j, pool)
	if err != nil {
		return f, err
	}
	opened.add(box.close)
	if j.Feature == idle {
		return timeIdle(ctx, j, box, t)
	}
	for from := 0; from < j.total() && err == nil; from += 1000 {
		err = box.store(ctx, from, min(from+1000, j.total()))
	}
	if err == nil {
		_, err = pool.Exec(ctx, "CHECKPOINT") // so that nobody pays for the filling
	}
	if err == nil {
		err = box.start()
	}
	if err != nil {
		return f, err
	}
	began, err := t.await(patience)
	if err == nil {
		f.Finished, err = t.await(patience)
	}
	f.Messages, f.Seconds = j.Count, f.Finished.Sub(began).Seconds()
	return f, err
}

// timeIdle counts from the return of the commit to the reader, which is later than the broker.
func timeIdle(ctx context.Context, j job, box forwarder, t *tally) (f figures, err error) {
	if err := box.start(); err != nil {
		return f, err
	}
	began, random := time.Now(), rand.New(rand.NewPCG(1, 1))
	var latencies tally
	for n := range j.total() {
		time.Sleep(time.Duration(50+random.IntN(100)) * time.Millisecond)
		if err := box.store(ctx, n, n+1); err != nil {
			return f, err
		}
		committed := time.Now()
		if f.Finished, err = t.await(patience); err != nil {
			return f, err
		}
		if n >= j.Warm {
			latencies.latencies = append(latencies.latencies, f.Finished.Sub(committed))
		}
	}
	f.Messages, f.Seconds, f.P50, f.P99 = j.total(), time.Since(began).Seconds(), latencies.percentile(50), latencies.percentile(99)
	return f, nil
}

// hostOutbox has a host to store the rows and another to relay them, unless the job is idle.
type hostOutbox struct {
	closers
	job  job
	pool *pgxpool.Pool
	host *core.Host
	out  *outbox.Sender[pgx.Tx, []byte]
}

func openOutbox(j job, pool *pgxpool.Pool) (forwarder, error) {
	o := &hostOutbox{job: j, pool: pool}
	o.add(func() error { return o.host.Shutdown(context.Background()) })
	// With its output stopped, a host stores rows and sends none.
	return o, o.open("bindings.out.producer.auto-startup=" + strconv.FormatBool(j.Feature == idle))
}

func (o *hostOutbox) open(settings ...string) error {
	j := o.job
	j.Set = append(settings, j.Set...)
	j.Mode = publish
	cfg, err := config.Load(config.Files(configFile), config.Set(j.settings("in", "out")...))
	if err != nil {
		return err
	}
	if o.host, err = core.New(cfg, hostOptions(j)...); err != nil {
		return err
	}
	o.out = outbox.Output[[]byte](outbox.New(o.host, pgxoutbox.Postgres(o.pool), outbox.Migrate()), "out")
	return o.host.Start(context.Background())
}

func (o *hostOutbox) start() error {
	if o.job.Feature == idle {
		return nil
	}
	return errors.Join(o.host.Shutdown(context.Background()), o.open())
}

// pipelinedTx gathers statements, so that filling a table takes less of a run.
type pipelinedTx struct {
	pgx.Tx
	batch pgx.Batch
}

func (p *pipelinedTx) Exec(_ context.Context, query string, args ...any) (pgconn.CommandTag, error) {
	p.batch.Queue(query, args...)
	return pgconn.CommandTag{}, nil
}

func (o *hostOutbox) store(ctx context.Context, from, to int) error {
	options := []core.SendOption{{}}
	for name, value := range headers(o.job.Headers) {
		options = append(options, core.Header(name, value))
	}
	bodies := payloads{template: template(o.job.Size), perSlab: to - from}
	return pgx.BeginFunc(ctx, o.pool, func(tx pgx.Tx) error {
		gathered := &pipelinedTx{Tx: tx}
		if o.job.Feature != idle {
			tx = gathered
		}
		for n := from; n < to; n++ {
			options[0] = core.Key(strconv.Itoa(n % o.job.Keys))
			if err := outbox.Send(ctx, tx, o.out, bodies.next(n), options...); err != nil {
				return err
			}
		}
		return tx.SendBatch(ctx, &gathered.batch).Close()
	})
}
