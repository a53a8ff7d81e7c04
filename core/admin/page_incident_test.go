package admin_test

import (
	"context"
	"database/sql"
	"net/url"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/core/outbox"
	"github.com/streamhost/streamhost/internal/faultproxy"
	"github.com/streamhost/streamhost/internal/testbroker"
	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/plugins/kafka"
	"github.com/streamhost/streamhost/plugins/rabbit"
	"github.com/streamhost/streamhost/sdk"
)

func TestAnIdleOutputShowsAKafkaOutageUntilTheBrokerIsBack(t *testing.T) {
	t.Parallel()
	findBrowser(t)
	broker := testbroker.PrivateKafka(t, testbroker.Options{}).Nodes[0]
	s := newShop(t, []string{settingFor(kafka.Plugin, broker.Addr), "default-binder=kafka", "bindings.audit.binder=memory"}, core.WithBinder(kafka.Plugin))
	s.park([]string{"before"})
	p := open(t, s.handler)
	p.reads(billingRow+".show-parked", "1 parked")
	p.reads(ordersRow+".state", "running")

	broker.Kill()
	p.reads(ordersRow+".state", "failing")
	p.reads("#health", "Not ready")
	p.shows("#problems", `binder "kafka": `)
	p.reads("#binders .pill", "unreachable", "running")
	p.reads(rowNames, "billing", "orders", "audit")
	p.reads(`tr[data-binding="audit"] .state`, "running")
	p.reads(billingRow+".backlog", "–") // which is not known, rather than none
	p.reads("#total-parked .value", "–")
	p.shoot("outage")

	testkit.Must(t, broker.Restart(t.Context()))
	p.reads("#bindings tbody .state", "running", "running", "running")
	p.reads("#health", "Ready")
	p.reads("#problems")
	p.reads(billingRow+".show-parked", "1 parked")
	p.press(billingRow + ".show-parked")
	p.press("#messages .replay")
	s.billing.expect(t, "before")
}

func TestAnIdleOutputShowsABrokerThatHasGoneSilent(t *testing.T) {
	t.Parallel()
	findBrowser(t)
	address, err := url.Parse(testbroker.Rabbit(t))
	testkit.Must(t, err)
	proxy, err := faultproxy.Listen("", address.Host)
	testkit.Must(t, err)
	t.Cleanup(proxy.Close)
	address.Host = proxy.Addr()
	s := shopOn(t, rabbit.Plugin, settingFor(rabbit.Plugin, address.String()))
	p := open(t, s.handler)
	p.reads("#health", "Ready")
	proxy.Impair(faultproxy.Fault{Hold: true})
	p.reads(ordersRow+".state", "failing")
	p.shows(ordersRow+".problem", "does not answer")
	proxy.Impair(faultproxy.Fault{})
	p.reads(ordersRow+".state", "running")
	p.reads(ordersRow+".problem", "")
}

func TestWaitingRetriesAreCountedAndRunNow(t *testing.T) {
	t.Parallel()
	for _, plugin := range []sdk.Plugin{kafka.Plugin, rabbit.Plugin} {
		t.Run(plugin.Spec.Name, func(t *testing.T) {
			t.Parallel()
			s := shopOn(t, plugin, "bindings.billing.consumer.retry-delays=1h,1h")
			s.billing.broken.Store(true)
			s.send(numbers(3))
			p := open(t, s.handler)
			p.reads(billingRow+".waiting", "3")
			p.press(billingRow + ".waiting button")
			retryNow := func() {
				p.press("#retry-now")
				p.reads("#confirm-title", "Retry 3 messages now?")
				p.press("#confirm-yes")
				p.shows("#retries-feedback", "on their way")
			}
			// They fail again, and must then wait for their second hour.
			retryNow()
			testkit.Eventually(t, "a second round", func() bool { return status(s.host, "billing").Retried == 6 })
			p.do(chromedp.Reload())
			p.reads(billingRow+".waiting", "3")
			equal(t, status(s.host, "billing").Received, 6)

			s.billing.broken.Store(false)
			p.press(billingRow + ".waiting button")
			retryNow()
			s.billing.expectInAnyOrder(t, numbers(3)...)
			p.reads("#retries-count", "0 messages waiting")
			s.audit.expect(t, numbers(3)...)
		})
	}
}

func TestSetAsideRowsAreReleasedAndDiscarded(t *testing.T) {
	t.Parallel()
	findBrowser(t)
	db, err := sql.Open("pgx", testbroker.Postgres(t))
	testkit.Must(t, err)
	schema := testbroker.FreshName("admin")
	run := func(query string) {
		_, err := db.ExecContext(context.Background(), query)
		testkit.Must(t, err)
	}
	run("CREATE SCHEMA " + schema)
	t.Cleanup(func() {
		run("DROP SCHEMA " + schema + " CASCADE")
		testkit.Must(t, db.Close())
	})
	setting, destination := onBroker(t, rabbit.Plugin)
	host := newHost(t, load(t, setting, "default-binder=rabbit", "bindings.out.destination="+destination,
		"bindings.in.destination="+destination, "bindings.in.group=a"), core.WithBinder(rabbit.Plugin))
	var got worker
	core.Consume(host, "in", got.handle)
	out := outbox.Output[[]byte](outbox.New(host, outbox.Postgres(db), outbox.Tables(schema, "shop_"), outbox.Migrate()), "out")
	p := openHost(t, host)

	// The first row of each key gets a route that the broker cannot take.
	tx, err := db.BeginTx(t.Context(), nil)
	testkit.Must(t, err)
	for _, text := range []string{"a1", "b1", "a2", "b2"} {
		testkit.Must(t, outbox.Send(t.Context(), tx, out, []byte(text), core.Key(text[:1]), core.ID("id-"+text)))
	}
	_, err = tx.ExecContext(t.Context(), "UPDATE "+schema+".shop_outbox SET route = repeat('x', 300)::bytea WHERE payload IN ('a1', 'b1')")
	testkit.Must(t, err)
	testkit.Must(t, tx.Commit())
	p.reads(".show-aside", "2 set aside")
	p.shows(".outbox-backlog", "4 rows to send")
	p.shoot("outbox")
	p.press(".show-aside")
	p.reads("#aside .identity", "id id-a1 · key a", "id id-b1 · key b")
	p.shoot("aside")

	run("UPDATE " + schema + ".shop_outbox SET route = NULL")
	p.press("#aside li:first-child .release")
	got.expect(t, "a1", "a2")
	p.press("#aside li:last-child .discard")
	p.shows("#confirm", "for good")
	p.do(chromedp.KeyEvent(kb.Escape))
	p.press("#aside li:last-child .discard")
	p.press("#confirm-yes")
	p.reads("#aside li button", "Released", "Discard", "Release", "Discarded")
	got.expect(t, "a1", "a2", "b2")
	p.press("#aside .close")
	p.reads(".show-aside", "0 set aside")
	p.reads(".outbox-backlog", "0 rows to send")
}
