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
	"github.com/streamhost/streamhost/plugins/kafka"
	"github.com/streamhost/streamhost/plugins/rabbit"
)

const (
	billingRow = `tr[data-binding="billing"] `
	ordersRow  = `tr[data-binding="orders"] `
	rowNames   = "#bindings tbody .name .link"
)

func openHost(t *testing.T, host *core.Host) *tab {
	testkit.Must(t, host.Start(t.Context()))
	handler, err := admin.NewHandler(host, admin.Options{})
	testkit.Must(t, err)
	return open(t, handler)
}

func forward(_ context.Context, m core.Message[string]) (string, error) { return m.Payload, nil }

func TestPageAsksForTheToken(t *testing.T) {
	t.Parallel()
	s := newShop(t, nil)
	s.serve(admin.Options{Token: token})
	p := open(t, s.handler)
	p.shows("#login", "admin token")
	p.do(chromedp.KeyEvent("wrong\r"))
	p.shows("#login", "not right")
	p.do(chromedp.KeyEvent(token + "\r"))
	p.reads("#health", "Ready")
	p.shows("#binders", "linked")
	p.hasFocus("#filter")
}

func TestAPausedKafkaInputShowsItsBacklogByPartition(t *testing.T) {
	t.Parallel()
	s := shopOn(t, kafka.Plugin, fourPartitions)
	p := open(t, s.handler)
	p.press(billingRow + ".move")
	p.reads(billingRow+".state", "paused")
	orders := core.Output[[]byte](s.host, "orders")
	for _, payload := range numbers(1000) {
		orders.SendAsync(t.Context(), []byte(payload), core.Key(payload))
	}
	p.reads(billingRow+".backlog", "1,000")
	p.reads(`#totals [data-figure="Backlog"] .value`, "1,000")

	// The history is the host's, so a page that is opened afterwards has it.
	p.shows(`#totals [data-figure="Backlog"] .caption`, "peak")
	p.press(billingRow + ".name .link")
	p.shows(`#details [data-figure="Backlog"] .caption`, "peak 1,000")
	positions, err := s.host.Lag(t.Context(), "billing")
	testkit.Must(t, err)
	var lags, owners []string
	var total int64
	for _, each := range positions {
		lags, owners, total = append(lags, fmt.Sprint(each.Backlog)), append(owners, each.Owner), total+each.Backlog
	}
	equal(t, []any{len(lags), total}, []any{4, int64(1000)})
	p.reads("#partitions .lag", lags...)
	p.reads("#partitions .owner", owners...)
	p.shoot("details")

	testkit.Must(t, s.host.Resume("billing"))
	p.reads("#partitions .lag", "0", "0", "0", "0")
	p.do(chromedp.Reload())
	p.reads(billingRow+".backlog", "0")
	p.press(billingRow + ".name .link")
	p.shows(`#details [data-figure="Backlog"] .caption`, "peak 1,000")
	p.holds(`/peak [1-9]/.test(document.querySelector('#details [data-figure="Rate"] .caption').textContent)`)
	p.holds(`document.querySelector('#details [data-figure="Rate"] .line').getBBox().height > 50`)
}

func TestAnOutputIsPausedThoughAnInputHasItsName(t *testing.T) {
	t.Parallel()
	findBrowser(t)
	setting, destination := onBroker(t, rabbit.Plugin)
	host := newHost(t, load(t, setting, "default-binder=rabbit", "bindings.both.destination="+destination, "bindings.both.group=a"), core.WithBinder(rabbit.Plugin))
	core.Consume(host, "both", new(worker).handle)
	core.Output[string](host, "both")
	p := openHost(t, host)
	states := func() (input, output core.State) {
		all := host.Bindings()
		equal(t, all[0].Input, true)
		return all[0].State, all[1].State
	}
	const input, output = `tr[data-side="input"] `, `tr[data-side="output"] `
	x, y := p.middle(output + ".move")
	p.do(chromedp.MouseClickXY(x, y))
	p.reads(output+".feedback", "Paused.")
	p.do(chromedp.MouseClickXY(x, y, chromedp.ClickCount(2))) // which must not resume it
	equal(t, fmt.Sprintln(states()), "running paused\n")

	testkit.Must(t, host.StopBinding(t.Context(), "both"))
	p.reads(input+".state", "stopped")
	p.reads(output+".state", "paused")
	p.press(output + ".move")
	p.reads(output+".feedback", "Resumed.")
	equal(t, fmt.Sprintln(states()), "stopped running\n")
}

func TestSixtyBindings(t *testing.T) {
	t.Parallel()
	findBrowser(t)
	setting, destination := onBroker(t, rabbit.Plugin)
	pairs := []string{setting, "default-binder=rabbit", "bindings.in-29.consumer.auto-startup=false", "rabbit.bindings.in-29.consumer.exchange-type=direct"}
	for i := range 30 {
		pairs = append(pairs, fmt.Sprintf("bindings.in-%02d.destination=%s", i, destination), fmt.Sprintf("bindings.in-%02d.group=%c", i, 'a'+i%2),
			fmt.Sprintf("bindings.out-%02d.destination=%s", i, destination))
	}
	host := newHost(t, load(t, pairs...), core.WithBinder(rabbit.Plugin))
	for i := range 30 {
		core.Process(host, fmt.Sprintf("in-%02d", i), fmt.Sprintf("out-%02d", i), forward)
	}
	p := openHost(t, host)
	const firstThree = "#bindings tbody tr:nth-child(-n+3) .name .link"
	testkit.Must(t, host.Pause("out-17"))
	p.reads(firstThree, "out-17", "in-29", "in-00")
	p.reads("#summary", "60 bindings · 1 paused · 1 stopped")
	p.reads("#health", "Ready")
	equal(t, p.inView(`tr[data-binding="out-17"] .move`), true)

	for _, screen := range [][2]int64{{1024, 768}, {768, 1024}, {360, 740}, {1280, 900}} {
		p.do(chromedp.EmulateViewport(screen[0], screen[1]))
		p.fits()
		p.shoot(fmt.Sprint("sixty-", screen[0]))
	}

	p.press(`[data-sort="name"]`)
	p.reads(firstThree, "in-00", "in-01", "in-02")
	p.press(`[data-sort="name"]`)
	p.reads(firstThree, "out-29", "out-28", "out-27")

	// This input cannot start, since it wants an exchange of another type.
	const far = `tr[data-binding="in-29"] `
	p.do(chromedp.MouseClickXY(p.middle(far + ".move")))
	p.shows(far+".feedback", "Not started: ")
	equal(t, []bool{evaluate[bool](p, "scrollY > innerHeight"), p.inView(far + ".feedback"), p.inView(far + ".move"), p.inView("#health")}, []bool{true, true, true, true})
	p.shoot("refused")
	const near = `tr[data-binding="in-26"] `
	p.do(chromedp.MouseClickXY(p.middle(near + ".move")))
	p.reads(near+".feedback", "Paused.")
	equal(t, p.inView(near+".feedback"), true)
	p.reads(near+".feedback", "")

	p.press("#flow summary")
	equal(t, []int{p.count(".node.binding"), p.count(".node.group"), p.count(".node.destination"), p.count("#graph path")}, []int{60, 2, 2, 2 + 3*30})
	// The driver types the slash even though the page has cancelled its key.
	p.do(chromedp.KeyEvent("/" + kb.Backspace + "in-07"))
	p.reads(rowNames, "in-07")
	equal(t, p.count(".node"), 3)
}

// fits fails if the page or its open panel scrolls sideways, or if a control or a figure is off the screen or cut short.
func (p *tab) fits() {
	p.Helper()
	equal(p, evaluate[[]string](p, `(panel => [
		...[panel ?? document.documentElement].filter(e => e.scrollWidth > e.clientWidth),
		...[...(panel ?? document).querySelectorAll('button, input, .pill, .value, td span')].filter(e => {
			const box = e.getBoundingClientRect();
			return e.checkVisibility() && (box.left < 0 || box.right > innerWidth || e.matches('button, .value') && e.scrollWidth > e.clientWidth);
		}),
	])(document.querySelector('dialog[open]')).map(e => e.outerHTML.slice(0, 100))`), []string{})
}

func TestASmallHostFitsNarrowScreens(t *testing.T) {
	t.Parallel()
	s := shopOn(t, rabbit.Plugin)
	s.park(numbers(25), core.Header("trace", strings.Repeat("f", 200)))
	p := open(t, s.handler)
	for _, screen := range [][2]int64{{1024, 768}, {360, 740}} {
		p.do(chromedp.EmulateViewport(screen[0], screen[1]), chromedp.Reload())
		p.reads(billingRow+".show-parked", "25 parked")
		p.fits()
		p.shoot(fmt.Sprint("three-", screen[0]))
		p.press(billingRow + ".show-parked")
		p.press("#messages summary")
		p.fits()
		p.shoot(fmt.Sprint("parked-", screen[0]))
		p.press("#parked .close")
		p.press(billingRow + ".name .link")
		p.reads("#partitions .owner", "1 consumer")
		p.fits()
		p.shoot(fmt.Sprint("details-", screen[0]))
	}
}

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
		if strings.HasSuffix(m.Payload, "777") {
			return errors.New("out of stock")
		}
		return nil
	})
	orders := core.Output[string](host, "checkout")
	p := openHost(t, host)
	go func() {
		for i := 700; i < 40_000 && orders.Send(t.Context(), fmt.Sprint("order-", i)) == nil; i++ {
			time.Sleep(time.Duration(2+i/1500%3) * time.Millisecond)
		}
	}()
	charted := func(points int) {
		p.holds(`document.querySelector('tr[data-binding="reserve"] .rate .line')?.getAttribute('d').split('L').length >= %d`, points)
	}
	if screenshots != "" {
		charted(30)
	}
	testkit.Must(t, host.Pause("mail"))
	if screenshots != "" {
		charted(55)
	}
	p.shows("#graph", "parked")
	p.shows("#graph", "behind")
	charted(2)
	p.holds(`parseFloat(document.querySelector('[data-figure="Received"] .value').textContent) > 0`)
	p.do(chromedp.EmulateViewport(1280, evaluate[int64](p, "document.documentElement.scrollHeight")))
	p.shoot("admin")
}
