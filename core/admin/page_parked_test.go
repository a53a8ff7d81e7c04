package admin_test

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/plugins/kafka"
	"github.com/streamhost/streamhost/plugins/rabbit"
	"github.com/streamhost/streamhost/sdk"
)

const fourPartitions = "kafka.binder.min-partition-count=4"

func TestPagingShowsEachParkedMessageOnce(t *testing.T) {
	t.Parallel()
	s := shopOn(t, kafka.Plugin, fourPartitions)
	s.billing.broken.Store(true)
	for _, payload := range numbers(60) {
		s.send([]string{payload}, core.Key(payload), core.ID("id-"+payload))
	}
	p := open(t, s.handler)
	p.reads(billingRow+".show-parked", "60 parked")
	p.press(billingRow + ".show-parked")
	pages := func() (all []string) {
		for first := 1; first < 60; first += 20 {
			p.reads("#parked-count", fmt.Sprintf("%d–%d of 60", first, first+19))
			all = append(all, p.texts("#messages pre")...)
			p.focus("#parked-search")
			if first < 41 {
				p.press("#parked-next")
			}
		}
		return all
	}
	first := pages()
	equal(t, sorted(first), sorted(numbers(60)))
	p.shows("#messages .soft", "partition 0")
	p.shows("#messages .soft", "partition 3")
	p.press("#parked-refresh")
	equal(t, pages(), first)

	const last = "#messages li:last-child "
	p.reads(last+".identity", fmt.Sprintf("id id-%s · key %[1]s", first[59]))
	p.press(last + "summary")
	headers := map[string]string{}
	values := p.texts(last + "dd")
	for i, name := range p.texts(last + "dt") {
		headers[name] = values[i]
	}
	testkit.Must(t, s.host.VisitParked(t.Context(), "billing", func(m core.ParkedMessage) (core.Verdict, error) {
		if string(m.Payload) == first[59] { // the dead-letter topic has had what the source has
			equal(t, headers["x-original-partition"]+" "+headers["x-original-offset"], fmt.Sprint(m.Partition, m.Offset))
		}
		return core.Keep, nil
	}))
	if text := headers["x-original-timestamp"]; len(text) != 13 || strings.Trim(text, "0123456789") != "" {
		t.Errorf("the timestamp shows as %q", text)
	}
	p.shoot("parked-kafka")
}

var parkingPlaces = map[string]struct {
	plugin sdk.Plugin
	pairs  []string
}{
	"rabbit":        {plugin: rabbit.Plugin},
	"rabbit quorum": {rabbit.Plugin, []string{"rabbit.default.consumer.quorum.enabled=true", "rabbit.default.consumer.dlq-quorum.enabled=true"}},
	"kafka":         {plugin: kafka.Plugin},
}

// Two operators have the same page, and a third is at a terminal. Any of them may be told to try again.
func TestOperatorsWhoReplayAtOnceRepeatNothing(t *testing.T) {
	t.Parallel()
	for name, test := range parkingPlaces {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := shopOn(t, test.plugin, test.pairs...)
			payloads := append(numbers(20), "twin", "twin")
			s.park(payloads, core.ID("one-for-all"))
			var ids []string
			for _, m := range s.parked("").Messages {
				ids = append(ids, m.ID)
			}
			terminal := newHost(t, load(t, append([]string{"bindings.billing.group=a"}, s.pairs...)...), s.options...)
			var operators sync.WaitGroup
			operators.Go(func() {
				_ = terminal.VisitParked(t.Context(), "billing", func(core.ParkedMessage) (core.Verdict, error) { return core.Replay, nil })
			})
			for range 2 {
				operators.Go(func() { s.call(replayOf(ids...)) })
			}
			operators.Wait()
			s.expect(200, replayOf(ids...))
			equal(t, len(s.parked("").Messages), 0)

			s.billing.await(t, len(payloads))
			s.park([]string{"end"}) // a copy too many would come back before this one
			s.expect(200, replayOf(s.parked("").Messages[0].ID))
			s.billing.expectInAnyOrder(t, append(payloads, "end")...)
		})
	}
}

func TestADoubleClickReplaysOneAndTheCountIsTheBrokers(t *testing.T) {
	t.Parallel()
	for name, test := range parkingPlaces {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := shopOn(t, test.plugin, test.pairs...)
			s.park(numbers(3), core.Header("tenant", "north"), core.Header("version", 2))
			p := open(t, s.handler)
			p.reads(billingRow+".show-parked", "3 parked")
			p.press(billingRow + ".show-parked")
			const second = "#messages li:nth-child(2) "
			p.shows(second+".reason", "cannot bill order-1")
			x, y := p.middle(second + ".replay")
			p.do(chromedp.MouseClickXY(x, y), chromedp.MouseClickXY(x, y, chromedp.ClickCount(2)))
			p.shows(second+".feedback", "Replayed 1 message.")
			p.do(chromedp.MouseClickXY(x, y)) // as the second click of a slow hand
			p.reads("#messages .replay", "Replay", "Replayed", "Replay")
			p.press("#parked-refresh")
			p.reads("#messages pre", "order-0", "order-2")
			p.reads(billingRow+".show-parked", "2 parked")

			s.billing.expect(t, "order-1")
			s.send([]string{"end"}) // a copy too many would come before this one
			s.billing.expect(t, "order-1", "end")
			s.audit.expect(t, append(numbers(3), "end")...)

			testkit.Must(t, s.host.Shutdown(t.Context()))
			s.start()
			p.handler.Store(&s.handler)
			p.do(chromedp.Reload())
			p.reads(billingRow+".show-parked", "2 parked")
			p.reads("#total-parked .value", "2")
		})
	}
}

func TestParkedMessagesAreGroupedSearchedAndReplayedBySelection(t *testing.T) {
	t.Parallel()
	s := shopOn(t, rabbit.Plugin)
	s.park(numbers(5))
	s.park([]string{"status 503", "status 503", "status 404"})
	s.park([]string{"a gift card"}, core.ID("the-id"), core.Key("the-key"))
	p := open(t, s.handler)
	p.press(billingRow + ".show-parked")
	p.reads("#reasons span", "cannot bill …", "cannot bill status 503", "cannot bill status 404", "cannot bill a gift card")
	p.reads("#reasons strong", "5", "2", "1", "1")
	p.shoot("parked")

	for _, search := range []string{"THE-ID", "the-key", "bill a gift", "card"} {
		p.focus("#parked-read")
		evaluate[string](p, `document.getElementById('parked-search').value = %q`, search)
		p.do(chromedp.KeyEvent("\r"))
		p.reads("#parked-count", "1 message among 9")
		p.reads("#messages pre", "a gift card")
	}
	p.focus("#parked-search")
	p.do(chromedp.KeyEvent(kb.End + strings.Repeat(kb.Backspace, len("card"))))
	p.reads("#parked-count", "9 messages")

	p.tick("#messages li:nth-child(2) input")
	p.tick("#messages li:nth-child(4) input")
	p.reads("#replay-many", "Replay 2 selected")
	p.press("#replay-many")
	p.press("#confirm-yes")
	p.shows("#parked-feedback", "Replayed 2 messages.")
	s.billing.expect(t, "order-1", "order-3")

	p.press("#reasons li:nth-child(2) button")
	p.reads("#replay-many", "Replay these 2")
	p.press("#replay-many")
	p.press("#confirm-yes")
	s.billing.expect(t, "order-1", "order-3", "status 503", "status 503")
	p.press("#parked-refresh")
	p.reads("#messages pre", "order-0", "order-2", "order-4", "status 404", "a gift card")
}

func TestPageKeepsTextAsTextAndAsksBeforeReplay(t *testing.T) {
	t.Parallel()
	const markup = `<img src=x><b id="markup">bold</b>`
	s := newShop(t, []string{"bindings.billing.group=" + markup}, new(unreliable).link())
	s.park([]string{markup + "\x1b\u202e"}, core.Header(markup, markup), core.Key(markup), core.ID(markup))
	s.park(numbers(24))
	p := open(t, s.handler)
	p.shows("#graph", markup)
	p.reads(billingRow+".show-parked", "Parked…") // this binder cannot count
	p.press(billingRow + ".show-parked")
	p.shows("#messages pre", markup+`\u001b\u202e`)
	p.shows("#messages .reason", "cannot bill "+markup)
	p.shows("#reasons", "cannot bill "+markup)
	p.shows("#messages .identity", "id "+markup)
	p.shows("#messages details", markup+markup)
	equal(t, p.count("#markup"), 0)

	p.press("#replay-many")
	p.shows("#confirm", "alone")
	p.do(chromedp.KeyEvent(kb.Escape))
	s.park([]string{"unseen"})
	// Someone else is quicker with one of them.
	s.expect(200, replayOf(s.parked("").Messages[1].ID))
	p.press("#replay-many")
	p.press("#confirm-yes")
	p.shows("#parked-feedback", "Replayed 24 messages. 1 could not be found")
	equal(t, slices.Index(p.texts("#messages .replay"), "Not found"), 1)
	p.press("#parked-refresh")
	p.reads("#messages pre", "unseen")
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
	p.shows("#messages .feedback", "stay parked")
	p.press("#messages .replay")
	p.press("#confirm-yes")
	p.shows("#messages .feedback", "Replayed 1 message.")
	s.audit.expect(t, "one", "one")
}

// Only keys are used, from the first Tab on.
func TestTheFocusOutlivesDialogsAndRefreshes(t *testing.T) {
	t.Parallel()
	s := shopOn(t, rabbit.Plugin)
	s.park(numbers(22))
	p := open(t, s.handler)
	tabTo := func(selector string) {
		t.Helper()
		for tabs := 0; !evaluate[bool](p, `document.activeElement.matches(%q)`, selector); tabs++ {
			if tabs == 40 {
				t.Fatalf("Tab does not reach %s", selector)
			}
			p.do(chromedp.KeyEvent(kb.Tab))
		}
	}
	enter := func() { p.do(chromedp.KeyEvent("\r")) }
	p.reads(billingRow+".show-parked", "22 parked")
	tabTo(billingRow + ".show-parked")
	enter()
	p.reads("#parked-count", "1–20 of 22")
	tabTo("#parked-refresh")
	enter()
	p.reads("#parked-count", "1–20 of 22")
	p.hasFocus("#parked-refresh")
	tabTo("#parked-next")
	enter()
	p.reads("#parked-count", "21–22 of 22")
	p.hasFocus("#parked-next") // though there is no next page
	tabTo("#replay-many")
	enter()
	p.hasFocus("#confirm .close")
	enter()
	p.hasFocus("#replay-many")
	tabTo(".replay")
	enter()
	p.reads("#messages .replay", "Replayed", "Replay")
	p.hasFocus("#messages li:first-child .replay")
	p.do(chromedp.KeyEvent(kb.Escape))
	p.reads(billingRow+".show-parked", "21 parked")
	p.hasFocus(billingRow + ".show-parked")

	testkit.Must(t, s.host.Pause("audit"))
	testkit.Must(t, s.host.Pause("orders"))
	p.reads(rowNames, "audit", "orders", "billing")
	p.hasFocus(billingRow + ".show-parked")
	testkit.Must(t, s.host.Resume("audit"))
	testkit.Must(t, s.host.Resume("orders"))
	p.reads(rowNames, "billing", "audit", "orders")
	p.hasFocus(billingRow + ".show-parked")
}
