package outbox_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/core/outbox"
	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/sdk"
)

func numbered(key string, count int) (texts []string) {
	for i := range count {
		texts = append(texts, fmt.Sprint(key, i))
	}
	return texts
}

// ofKey returns the first arrivals of one key.
func ofKey(texts []string, key string) (own []string) {
	for _, text := range texts {
		if strings.HasPrefix(text, key) && !slices.Contains(own, text) {
			own = append(own, text)
		}
	}
	return own
}

func onlyACommitSends[Tx any](r *rig[Tx]) {
	i := r.start()
	_, tx := i.begin("a1")
	must(r, tx.Rollback(r.Context()))
	i.commit("a2", "a3")
	equal(r, r.drained(), []string{"a2", "a3"})
}

func theMessageArrivesWhole[Tx any](r *rig[Tx]) {
	i := r.start("bindings.out.producer.partition-key-expression=headers['p']", "bindings.out.producer.partition-count=3")
	direct := core.Output[[]byte](i.host, "out")
	for n, payload := range [][]byte{nil, {}, []byte("\x00\xff'\\"), make([]byte, 1<<20)} {
		options := []core.SendOption{core.ID(fmt.Sprint("id", n)), core.Header("p", n+3), core.Header("bytes", []byte{0, 255})}
		if n > 0 {
			options = append(options, core.Key(string(payload[:min(len(payload), 4)])), core.Route("r\x00é"), core.ContentType("a/b"), core.Delay(time.Hour), core.TTL(time.Minute))
		}
		must(r, direct.Send(r.Context(), payload, options...))
		own, tx := i.begin()
		must(r, outbox.Send(r.Context(), own, i.out, payload, options...))
		must(r, tx.Commit(r.Context()))
		r.drained()
		stored := r.broker.stored.All()
		equal(r, stored[2*n+1], stored[2*n])
	}
}

func aLateCommitIsNotSkipped[Tx any](r *rig[Tx]) {
	i := r.start()
	_, long := i.begin("a1")
	i.commit("b1", "-1")
	equal(r, len(r.drained()), 2) // and nothing waits for the long transaction
	must(r, long.Commit(r.Context()))
	equal(r, r.drained()[2], "a1")
}

// a1 commits once a scan has passed its place, and a2 follows while that scan goes on.
func aLateCommitKeepsItsPlace[Tx any](r *rig[Tx]) {
	i := r.start()
	_, late := i.begin("a1")
	reached, proceed := make(chan struct{}), make(chan struct{})
	r.broker.judge(func(text string) error {
		if text == "-0" {
			r.broker.judge(nil)
			close(reached)
			<-proceed
		}
		return nil
	})
	i.commit(numbered("-", 100)...)
	<-reached
	must(r, late.Commit(r.Context()))
	i.commit("a2")
	close(proceed)
	equal(r, ofKey(r.drained(), "a"), []string{"a1", "a2"})
}

func instancesKeepEachKeysOrder[Tx any](r *rig[Tx]) {
	const keys, each = "abcdef", 40
	var mu sync.Mutex
	random := rand.New(rand.NewPCG(1, 2))
	r.broker.judge(func(string) error {
		mu.Lock()
		defer mu.Unlock()
		return map[int]error{0: sdk.ErrFull, 1: sdk.ErrUnroutable}[random.IntN(40)]
	})
	instances := []*instance[Tx]{r.start(), r.start(), r.start()}
	var senders sync.WaitGroup
	for _, key := range keys {
		senders.Go(func() {
			for n, text := range numbered(string(key), each) {
				instances[n%len(instances)].commit(text)
			}
		})
	}
	senders.Wait()
	sent := r.drained()
	for _, key := range keys {
		equal(r, ofKey(sent, string(key)), numbered(string(key), each))
	}
}

func (i *instance[Tx]) awaitStatus(holds func(core.OutboxStatus) bool) {
	i.Helper()
	testkit.Await(i, func() error {
		if status := i.box.Status(); !holds(status) {
			return fmt.Errorf("the status is %+v", status)
		}
		return nil
	})
}

func aRefusedRowHoldsOnlyItsKey[Tx any](r *rig[Tx]) {
	i := r.start()
	r.broker.judge(func(text string) error {
		return map[string]error{"a0": sdk.ErrTooLarge, "b0": sdk.ErrTooLarge, "-0": sdk.ErrTooLarge}[text]
	})
	i.commit(slices.Concat(numbered("a", 150), []string{"b0", "b1", "c0", "-0", "-1"})...)
	r.awaitCount("streamhost_outbox WHERE state = 0", 0)
	i.commit("b2", "c1")
	i.awaitStatus(func(s core.OutboxStatus) bool {
		return s.SetAside == 3 && s.Backlog == 154 && s.Oldest > 0 && strings.Contains(s.Stall, sdk.ErrTooLarge.Error())
	})
	equal(r, slices.Sorted(slices.Values(r.broker.texts())), []string{"-1", "c0", "c1"})

	aside, err := i.box.SetAside(r.Context(), 10)
	must(r, err)
	if a := aside[0]; len(aside) != 3 || string(a.Key) != "a" || a.ID == "" || a.Output != "out" || a.Destination != "events" || a.Reason == "" {
		r.Fatalf("got %+v", aside)
	}
	r.broker.judge(nil)
	testkit.WantError(r, i.box.Discard(r.Context(), aside[0].Row+1), outbox.ErrNotSetAside)
	must(r, errors.Join(i.box.Release(r.Context(), aside[0].Row), i.box.Discard(r.Context(), aside[1].Row), i.box.Discard(r.Context(), aside[2].Row)))
	sent := r.drained()
	equal(r, ofKey(sent, "a"), numbered("a", 150))
	equal(r, ofKey(sent, "b"), []string{"b1", "b2"})
	equal(r, ofKey(sent, "-"), []string{"-1"})
	i.awaitStatus(func(s core.OutboxStatus) bool { return s == core.OutboxStatus{Table: "streamhost_outbox"} })
}

func aRowThatIsDeletedByHandFreesItsKey[Tx any](r *rig[Tx]) {
	i := r.start()
	r.broker.judge(func(text string) error {
		return map[string]error{"a": sdk.ErrTooLarge, "b": sdk.ErrUnroutable, "c": sdk.ErrTooLarge}[text]
	})
	i.commit(slices.Concat([]string{"a", "b", "c", "c0"}, numbered("a", 100), []string{"b0"})...)
	r.awaitCount("streamhost_outbox WHERE state = 3", 102)
	run(r.T, r.sql, "DELETE FROM streamhost_outbox WHERE payload IN ('a', 'b')")
	i.commit("a100", "b1")
	r.awaitCount("streamhost_outbox", 2)
	sent := r.broker.texts()
	equal(r, slices.Concat(ofKey(sent, "a"), ofKey(sent, "b"), ofKey(sent, "c")), append(numbered("a", 101), "b0", "b1"))
}

// The rows are for a binding that this host lacks, so they stay. The last is far behind the others.
func aLargeBacklogIsEstimated[Tx any](r *rig[Tx]) {
	const rows, columns = 1 << 15, "destination, order_key, output, delay_ns, ttl_ns, selected, partitions, created_at"
	first := r.start()
	must(r, first.host.Shutdown(r.Context()))
	run(r.T, r.sql, "INSERT INTO streamhost_outbox ("+columns+") VALUES ('far', 0, 'gone', 0, 0, 0, 0, '2020-01-01')")
	for count := 1; count < rows; count *= 2 {
		run(r.T, r.sql, "INSERT INTO streamhost_outbox ("+columns+") SELECT "+columns+" FROM streamhost_outbox")
	}
	const late = "INSERT INTO streamhost_outbox (seq, " + columns + ") %s VALUES (1000000000, 'far', 0, 'gone', 0, 0, 0, 0, '2020-01-01')"
	if _, err := r.sql.Exec(fmt.Sprintf(late, "")); err != nil {
		run(r.T, r.sql, fmt.Sprintf(late, "OVERRIDING SYSTEM VALUE"))
	}
	r.start().awaitStatus(func(s core.OutboxStatus) bool {
		return s.Backlog > rows*2/3 && s.Backlog < rows*3/2 && s.Oldest > 365*24*time.Hour
	})
}

func aRowThatIsTurnedAwayWaits[Tx any](r *rig[Tx]) {
	i := r.start()
	r.broker.judge(func(text string) error { return map[string]error{"a1": sdk.ErrUnroutable, "b1": sdk.ErrFull}[text] })
	i.commit("a1", "a2", "b1", "b2", "c1")
	r.awaitCount("streamhost_outbox WHERE state = 1 AND attempts > 1", 2)
	i.awaitStatus(func(s core.OutboxStatus) bool { return s.SetAside == 0 && strings.Contains(s.Stall, "postponed") })
	equal(r, r.broker.texts(), []string{"c1"})
	r.broker.judge(nil)
	sent := r.drained()
	equal(r, slices.Concat(ofKey(sent, "a"), ofKey(sent, "b")), []string{"a1", "a2", "b1", "b2"})
}

// The first instance hangs in a send and loses its lease. What it learns afterwards must change no row.
func anotherTakesOverALease[Tx any](r *rig[Tx]) {
	first := r.start()
	reached, proceed := make(chan struct{}), make(chan struct{})
	r.broker.judge(func(string) error {
		close(reached)
		<-proceed
		return sdk.ErrTooLarge
	})
	first.commit("a1")
	<-reached
	r.broker.judge(nil)
	run(r.T, r.sql, "UPDATE streamhost_lease SET token = 1, expires_at = '2100-01-01'")
	close(proceed)
	must(r, first.host.Shutdown(r.Context()))
	equal(r, r.count("streamhost_outbox WHERE state = 0"), 1)
	r.start().commit("a2")
	equal(r, r.broker.texts(), nil)
	run(r.T, r.sql, "UPDATE streamhost_lease SET expires_at = '2000-01-01'")
	equal(r, r.drained(), []string{"a1", "a2"})
}

func TestSendingGoesOnWhileTheBrokerIsDown(t *testing.T) {
	t.Parallel()
	r := onPostgres(t, freshPostgres(t))
	r.broker.setDown(errors.New("connection refused"))
	i := r.start("binding-retry-interval=1", "bindings.out.producer.partition-key-expression=5", "bindings.out.producer.partition-count=2")
	i.commit("-1", "-2")
	r.broker.setDown(nil)
	equal(t, r.drained(), []string{"-1", "-2"})
	equal(t, r.broker.stored.All()[0].Partition, 5) // of the seven that the destination has
}

func TestShutdownDoesNotWaitOutABrokerForRowsThatStayInTheTable(t *testing.T) {
	t.Parallel()
	for name, verdict := range map[string]error{"silent": errSilent, "failing": errors.New("connection reset")} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := onPostgres(t, freshPostgres(t))
			r.broker.judge(refusing(verdict, "b"))
			i := r.start("shutdown-grace=1h", "send-timeout=1h")
			i.commit("a1", "b1", "b2")
			testkit.Eventually(t, "a message at the broker", func() bool { return r.broker.stored.Len() > 0 })
			ctx, cancel := context.WithTimeout(t.Context(), testkit.Patience)
			defer cancel()
			must(t, errors.Join(i.host.Shutdown(ctx), ctx.Err()))
			equal(t, []int{r.count("streamhost_outbox"), r.count("streamhost_lease")}, []int{2, 0})
			r.broker.judge(nil)
			r.start()
			equal(t, r.drained(), []string{"a1", "b1", "b2"})
		})
	}
}

func TestAFullQueueIsOnlyProbed(t *testing.T) {
	t.Parallel()
	r := onPostgres(t, freshPostgres(t))
	var tries atomic.Int64
	r.broker.judge(func(string) error {
		tries.Add(1)
		return sdk.ErrFull
	})
	r.start().commit(numbered("-", 1000)...)
	testkit.Eventually(t, "a second try", func() bool { return r.count("streamhost_outbox WHERE attempts > 1") > 0 })
	r.broker.judge(nil)
	if tries.Load() > 200 {
		t.Errorf("the broker turned away %d messages", tries.Load())
	}
	equal(t, len(ofKey(r.drained(), "-")), 1000)
}

func TestARowNeverGoesToAnotherDestination(t *testing.T) {
	t.Parallel()
	r := onPostgres(t, freshPostgres(t))
	old := r.start()
	_, tx := old.begin("a1")
	must(t, old.host.Shutdown(t.Context()))
	must(t, tx.Commit(t.Context()))
	r.start("bindings.out.destination=elsewhere").awaitStatus(func(s core.OutboxStatus) bool { return strings.Contains(s.Stall, `no output "out"`) })
	r.start()
	equal(t, r.drained(), []string{"a1"})
}

func TestARowThatItsBindingNoLongerAllowsIsSetAside(t *testing.T) {
	t.Parallel()
	r := onPostgres(t, freshPostgres(t))
	for setting, reason := range map[string]string{"partition-key-expression=1": "has no partition", "max-delay=1s": "max-delay"} {
		old := r.start()
		own, tx := old.begin()
		must(t, outbox.Send(t.Context(), own, old.out, []byte("x"), core.Delay(time.Hour)))
		must(t, old.host.Shutdown(t.Context()))
		must(t, tx.Commit(t.Context()))
		changed := r.start("bindings.out.producer." + setting)
		changed.awaitStatus(func(s core.OutboxStatus) bool { return s.SetAside == 1 && strings.Contains(s.Stall, reason) })
		must(t, changed.host.Shutdown(t.Context()))
		run(t, r.sql, "DELETE FROM streamhost_outbox")
	}
}

// More rows than a page's bytes allow.
func TestLargeRowsAreSentInOrder(t *testing.T) {
	t.Parallel()
	r := onPgx(t, freshPostgres(t))
	var texts []string
	for _, text := range numbered("a", 20) {
		texts = append(texts, text+strings.Repeat(" ", 1<<20))
	}
	r.start().commit(texts...)
	if !slices.Equal(r.drained(), texts) {
		t.Error("the messages differ")
	}
}

func TestAnotherInstanceSendsToADynamicDestination(t *testing.T) {
	t.Parallel()
	r := onPostgres(t, freshPostgres(t))
	first := r.start("bindings.out.destination=elsewhere")
	own, tx := first.begin()
	must(t, outbox.Send(t.Context(), own, first.out, []byte("x"), core.To("events")))
	must(t, first.host.Shutdown(t.Context()))
	must(t, tx.Commit(t.Context()))
	r.start("bindings.out.destination=elsewhere")
	equal(t, r.drained(), []string{"x"})
}
