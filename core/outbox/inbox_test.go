package outbox_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/core/outbox"
	"github.com/streamhost/streamhost/core/outbox/internal/store"
	"github.com/streamhost/streamhost/core/streamtest"
	"github.com/streamhost/streamhost/internal/testbroker"
	"github.com/streamhost/streamhost/internal/testkit"
)

type payment struct {
	N int `json:"n,omitempty"`
}

// app is a service under streamtest, with a table for its effects.
func (r *rig[Tx]) app(pairs ...string) (*streamtest.App, *outbox.Outbox[Tx]) {
	run(r.T, r.sql, "CREATE TABLE IF NOT EXISTS effects (n integer)")
	app := streamtest.New(r, load(r.T, pairs...))
	app.Patience = testkit.Patience
	return app, outbox.New(app.Host, r.db, outbox.Migrate())
}

func (r *rig[Tx]) apply(ctx context.Context, tx Tx, m core.Message[payment]) error {
	_, err := store.Wrap(r.db, tx).Exec(ctx, fmt.Sprintf("INSERT INTO effects VALUES (%d)", m.Payload.N))
	return err
}

func aDuplicateIsAckedUnseen[Tx any](r *rig[Tx]) {
	app, box := r.app("bindings.in.destination=one,two", "bindings.other.destination=one", "bindings.other.group=h")
	out := outbox.Output[int](box, "out")
	for _, input := range []string{"in", "other"} {
		outbox.Consume(box, input, func(ctx context.Context, tx Tx, m core.Message[payment]) error {
			return errors.Join(r.apply(ctx, tx, m), outbox.Send(ctx, tx, out, m.Payload.N))
		})
	}
	for _, id := range []string{"x", "x", "X", "x "} {
		app.Send("other", payment{1}, core.ID(id))
	}
	app.Send("two", payment{2}, core.ID("x"))
	equal(r, len(streamtest.ReceiveAll[int](app, "out")), 7)
	equal(r, []int{r.count("effects WHERE n = 1"), r.count("effects WHERE n = 2")}, []int{6, 1})
}

func aFailedAttemptLeavesNothing[Tx any](r *rig[Tx]) {
	app, box := r.app()
	emitter := core.Output[int](app.Host, "out")
	outbox.Consume(box, "in", func(ctx context.Context, tx Tx, m core.Message[payment]) error {
		switch err := errors.Join(r.apply(ctx, tx, m), emitter.Emit(ctx, m.Attempt)); {
		case err != nil:
			return err
		case m.Attempt == 1:
			return errors.New("boom")
		case m.Attempt == 2:
			panic("boom")
		}
		rows, err := store.Wrap(r.db, tx).Query(ctx, "SELECT seq FROM streamhost_outbox")
		if err != nil {
			return err
		}
		defer rows.Close()
		if !rows.Next() {
			r.Error("what the handler emitted is not in its transaction")
		}
		return core.ErrSkip
	})
	app.Send("in", payment{1})
	sent := streamtest.ReceiveAll[int](app, "out")
	equal(r, []int{len(sent), sent[0].Payload, r.count("effects")}, []int{1, 3, 1})
}

func twoInstancesRunOneIDOnce[Tx any](r *rig[Tx]) {
	var calls atomic.Int64
	var apps [2]*streamtest.App
	for i := range apps {
		app, box := r.app()
		apps[i] = app
		outbox.Consume(box, "in", func(ctx context.Context, tx Tx, m core.Message[payment]) error {
			calls.Add(1)
			for apps[0].Host.Bindings()[0].Received+apps[1].Host.Bindings()[0].Received < 2 {
				time.Sleep(time.Millisecond)
			}
			time.Sleep(50 * time.Millisecond) // for the other to reach the database
			return r.apply(ctx, tx, m)
		})
		app.Start()
	}
	for _, app := range apps {
		app.Send("in", payment{1}, core.ID("x"))
	}
	equal(r, len(apps[0].Parked("in"))+len(apps[1].Parked("in")), 0)
	equal(r, []int{int(calls.Load()), r.count("effects")}, []int{1, 1})
}

func expiredIDsAndNoOthersArePruned[Tx any](r *rig[Tx]) {
	app, box := r.app()
	outbox.Consume(box, "in", r.apply)
	app.Send("in", make([]payment, 510)) // each element has an id, and they are more than one statement prunes
	app.Wait()
	equal(r, r.count("streamhost_inbox"), 510)
	run(r.T, r.sql, "UPDATE streamhost_inbox SET expires_at = '2000-01-01'")
	app.Send("in", payment{1})
	app.Wait()
	r.start()
	r.awaitCount("streamhost_inbox", 1)
}

func wantParked(t *testing.T, app *streamtest.App, reasons ...string) {
	t.Helper()
	parked := app.Parked("in")
	equal(t, len(parked), len(reasons))
	for i, reason := range reasons {
		testkit.WantError(t, errors.New(parked[i].Reason), nil, reason)
	}
}

func TestAnExpressionSuppliesAMissingID(t *testing.T) {
	t.Parallel()
	r := onPostgres(t, freshPostgres(t))
	i := r.instance(r.host())
	run(t, r.sql, "CREATE TABLE effects (n integer)")
	outbox.Consume(i.box, "in", r.apply, outbox.IDExpression("payload['n']"))
	var reasons testkit.List[error]
	core.OnError(i.host, "in", func(_ context.Context, _ core.Message[[]byte], cause error) error {
		reasons.Add(cause)
		return nil
	})
	i.started()
	r.broker.publish(t, "in", `{"n":1}`, `{"n":1}`, `{"n":2}`, `{}`, `[{"n":3},{"n":4}]`)
	testkit.Eventually(t, "two failures", func() bool { return reasons.Len() == 2 })
	testkit.WantError(t, reasons.All()[0], nil, "has no id", "outbox.IDExpression(")
	testkit.WantError(t, reasons.All()[1], nil, "elements of an array")
	equal(t, r.count("effects"), 2)
}

func TestAnExpressionKeepsEveryDigitOfAnID(t *testing.T) {
	t.Parallel()
	app, box := onPostgres(t, freshPostgres(t)).app()
	var ids testkit.List[string]
	outbox.Consume(box, "in", func(_ context.Context, _ *sql.Tx, m core.Message[[]byte]) error {
		ids.Add(m.ID)
		return nil
	}, outbox.IDExpression("payload.n"))
	want := []string{"9007199254740992", "9007199254740993", "123456789012345678901234567890", "123456789012345678901234567891"}
	for _, n := range want {
		app.Send("in", []byte(`{"n":`+n+`}`))
	}
	app.Wait()
	equal(t, ids.All(), want)
}

func TestAHandlerTimeoutCostsNoAttemptWhileTheInboxCannotRecord(t *testing.T) {
	t.Parallel()
	r := onPostgres(t, freshPostgres(t))
	app, box := r.app("bindings.in.consumer.max-attempts=1", "bindings.in.consumer.handler-timeout=1s")
	outbox.Consume(box, "in", r.apply)
	app.Start()
	run(t, r.sql, "ALTER TABLE streamhost_inbox RENAME TO away")
	app.Send("in", payment{1})
	testkit.Eventually(t, "a requeue", func() bool { return app.Host.Bindings()[0].Requeued > 0 })
	run(t, r.sql, "ALTER TABLE away RENAME TO streamhost_inbox")
	wantParked(t, app)
	equal(t, r.count("effects"), 1)
}

func TestARetryIsTheSameMessageToTheInbox(t *testing.T) {
	t.Parallel()
	r := onPostgres(t, freshPostgres(t))
	app, box := r.app("bindings.in.consumer.retry-delays=10ms")
	var calls atomic.Int64
	outbox.Consume(box, "in", func(ctx context.Context, tx *sql.Tx, m core.Message[payment]) error {
		if calls.Add(1) == 1 {
			return errors.New("boom")
		}
		return r.apply(ctx, tx, m)
	})
	app.Send("in", payment{1}, core.ID("x"))
	r.awaitCount("effects", 1)
	app.Send("in", payment{1}, core.ID("x"))
	wantParked(t, app)
	equal(t, calls.Load(), 2)
}

func TestWhatCouldBeLostFailsTheAttempt(t *testing.T) {
	t.Parallel()
	r := onPostgres(t, freshPostgres(t))
	app, box := r.app()
	emitter := core.Output[any](app.Host, "out")
	outbox.Consume(box, "in", func(ctx context.Context, tx *sql.Tx, m core.Message[payment]) error {
		if m.Payload.N == 1 {
			core.Hold(ctx)
		} else {
			_ = emitter.Emit(ctx, func() {})
		}
		return r.apply(ctx, tx, m)
	})
	app.Send("in", payment{1})
	app.Send("in", payment{2})
	wantParked(t, app, "cannot hold", `output "out"`)
	equal(t, r.count("effects")+r.count("streamhost_inbox"), 0)
}

func TestStartUpRefusesAnInboxThatCannotWork(t *testing.T) {
	t.Parallel()
	r := onPostgres(t, freshPostgres(t))
	for setting, mention := range map[string]string{
		"bindings.in.group=":                        "needs a group",
		"bindings.in.consumer.retry-delays=20m,40m": "raise outbox.Retention",
		"function.definition=twice|in":              "cannot follow another function",
	} {
		i := r.instance(r.host(setting), outbox.Retention(time.Hour))
		if strings.Contains(setting, "twice") {
			core.Function(i.host, "twice", func(context.Context, core.Message[payment]) ([]core.Reply, error) { return nil, nil })
		}
		outbox.Consume(i.box, "in", r.apply)
		testkit.WantError(t, i.host.Start(t.Context()), nil, mention)
	}
}

func TestAMessageWaitsOutTheDatabasesOutage(t *testing.T) {
	t.Parallel()
	server := testbroker.PrivatePostgres(t, testbroker.Options{})
	r := onPgx(t, server.Addr())
	app, box := r.app("bindings.in.consumer.max-attempts=1")
	outbox.Consume(box, "in", r.apply)
	app.Start()
	server.Kill()
	app.Send("in", payment{1})
	testkit.Eventually(t, "a stall and an error", func() bool {
		return strings.Contains(app.Host.Bindings()[0].Stall, "inbox") && box.Status().Err != nil
	})
	must(t, server.Restart(t.Context()))
	wantParked(t, app)
	equal(t, onPostgres(t, server.Addr()).count("effects"), 1)
	equal(t, app.Host.Bindings()[0].Stall, "")
}
