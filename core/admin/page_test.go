package admin_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/core/admin"
	"github.com/streamhost/streamhost/internal/testkit"
)

const billingRow = `tr[data-binding="billing"] `

func openHost(t *testing.T, host *core.Host) *tab {
	testkit.Must(t, host.Start(t.Context()))
	handler, err := admin.NewHandler(host, admin.Options{})
	testkit.Must(t, err)
	return open(t, handler)
}

func TestPageAsksForTheTokenAndPauses(t *testing.T) {
	t.Parallel()
	var broker unreliable
	s := newShop(t, nil, broker.link())
	s.serve(admin.Options{Token: token})
	p := open(t, s.handler)
	p.shows("#login", "admin token")
	p.do(chromedp.KeyEvent("wrong\r"))
	p.shows("#login", "not right")
	p.do(chromedp.KeyEvent(token + "\r"))
	p.shows("#health", "Ready")
	p.shows("#binders", "linked")

	p.press(billingRow + ".move")
	p.shows(billingRow+".state", "paused")
	equal(t, status(s.host, "billing").State, core.Paused)
	p.do(chromedp.KeyEvent("\r")) // the focus has outlived the redrawing
	p.shows(billingRow+".state", "running")

	broker.down.Store(true)
	p.shows("#problems", `binder "memory": cannot reach`)
	p.shows("#health", "Not ready")
}

func TestPageKeepsTextAsTextAndAsksBeforeReplay(t *testing.T) {
	t.Parallel()
	const markup = `<img src=x><b id="markup">bold</b>`
	s := newShop(t, []string{"bindings.billing.group=" + markup}, new(unreliable).link())
	s.park([]string{markup + "\x1b\u202e"}, core.Header(markup, markup), core.Key(markup))
	s.park(numbers(24))
	p := open(t, s.handler)
	p.shows("#graph", markup)
	p.press(billingRow + ".show-parked")
	p.shows("#messages pre", markup+`\u001b\u202e`)
	p.shows("#messages .reason", "cannot bill "+markup)
	p.shows("#messages details", markup+markup)
	equal(t, p.count("#markup"), 0)
	p.shoot("parked")

	p.press("#replay-all")
	p.shows("#confirm", "alone")
	p.do(chromedp.KeyEvent(kb.Escape))
	p.press("#parked-next")
	p.shows("#parked-count", "21–25 of 25")
	p.press("#messages li:nth-child(2) .replay")
	p.shows("#parked-count", "21–24 of 24")
	s.billing.expect(t, "order-20")

	s.park([]string{"unseen"})
	p.press("#replay-all")
	p.press("#confirm-yes")
	p.shows("#parked-result", "Replayed 24 messages.")
	p.shows("#messages pre", "unseen")
	equal(t, p.count("#messages li"), 1)
}

func TestPageOffersTheSourceWhereNobodyWouldReadAReplay(t *testing.T) {
	t.Parallel()
	s := newShop(t, []string{"bindings.billing.group="})
	s.park([]string{"one"})
	p := open(t, s.handler)
	p.press(billingRow + ".show-parked")
	p.press("#messages .replay")
	p.shows("#confirm", "every other group handles them again")
	p.do(chromedp.KeyEvent(kb.Escape))
	p.shows("#parked-result", "stay parked")
	p.shows("#parked-count", "1 message")
	p.press("#messages .replay")
	p.press("#confirm-yes")
	p.shows("#parked-result", "Replayed 1 message.")
	s.audit.expect(t, "one", "one")
}

func TestPageWithFiftyBindingsAndWithOne(t *testing.T) {
	t.Parallel()
	var pairs []string
	for i := range 25 {
		pairs = append(pairs, fmt.Sprintf("bindings.in-%02d.destination=warehouse.stock.movements.by-region.%d", i, i/4),
			fmt.Sprintf("bindings.in-%02d.group=group-%d", i, i/2), fmt.Sprintf("bindings.out-%02d.destination=report-%d", i, i/3))
	}
	host := newHost(t, load(t, pairs...))
	for i := range 25 {
		core.Process(host, fmt.Sprintf("in-%02d", i), fmt.Sprintf("out-%02d", i), forward)
	}
	p := openHost(t, host)
	p.shows("#health", "Ready")
	p.shows("#graph", "out-24")
	equal(t, []int{p.count("tbody tr"), p.count(".node.binding"), p.count(".node.group"), p.count(".node.destination"), p.count("#graph path")},
		[]int{50, 50, 13, 7 + 9, 13 + 3*25})
	equal(t, evaluate[bool](p, "document.documentElement.scrollWidth <= innerWidth"), true)
	p.shoot("fifty")
	// The driver types the slash even though the page has cancelled its key.
	p.do(chromedp.KeyEvent("/" + kb.Backspace + "in-07"))
	equal(t, []int{p.count("tbody tr"), p.count(".node")}, []int{1, 3})
	p.shoot("one")
}

func forward(_ context.Context, m core.Message[string]) (string, error) { return m.Payload, nil }

// TestPageShowsLiveTraffic also makes docs/images/admin.png: see tab.shoot.
func TestPageShowsLiveTraffic(t *testing.T) {
	t.Parallel()
	host := newHost(t, load(t,
		"bindings.checkout.destination=orders", "bindings.invoice-out.destination=invoices", "default.consumer.window=16",
		"bindings.invoice-in.destination=orders", "bindings.invoice-in.group=billing",
		"bindings.reserve.destination=orders", "bindings.reserve.group=warehouse",
		"bindings.mail.destination=invoices", "bindings.mail.group=mailer"))
	core.Process(host, "invoice-in", "invoice-out", forward)
	core.Consume(host, "mail", new(worker).handle)
	core.Consume(host, "reserve", func(_ context.Context, m core.Message[string]) error {
		if strings.HasSuffix(m.Payload, "-77") {
			return errors.New("out of stock")
		}
		return nil
	})
	orders := core.Output[string](host, "checkout")
	p := openHost(t, host)
	testkit.Must(t, host.Pause("mail"))
	go func() {
		for i := 0; i < 20_000 && orders.Send(t.Context(), fmt.Sprint("order-", i)) == nil; i++ {
			time.Sleep(time.Duration(2+i/200%3) * time.Millisecond)
		}
	}()
	p.shows("#graph", "1 parked")
	p.shows("#graph", "waiting")
	testkit.Eventually(t, "a history of rates", func() bool {
		return evaluate[bool](p, `document.querySelector('tr[data-binding="reserve"] polyline').points.length > 5`)
	})
	equal(t, evaluate[bool](p, `parseFloat(document.getElementById('total-in').textContent) > 0`), true)
	p.shoot("admin")
}
