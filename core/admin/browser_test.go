package admin_test

import (
	"context"
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"

	"github.com/streamhost/streamhost/internal/testbroker"
	"github.com/streamhost/streamhost/internal/testkit"
)

// browser is shared, since starting one costs more than most tests.
var browser struct {
	start sync.Once
	ctx   context.Context
	err   error
	stop  func()
}

func TestMain(m *testing.M) {
	// The tests mostly wait for the page's polls, so more can run than there are cores.
	if err := flag.Set("test.parallel", "6"); err != nil {
		panic(err)
	}
	m.Run()
	if browser.stop != nil {
		browser.stop()
	}
}

func findBrowser(t *testing.T) string {
	for _, name := range []string{os.Getenv("STREAMHOST_TEST_BROWSER"), "chromium", "chromium-browser", "google-chrome"} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	const reason = "no browser: install chromium, or name one in STREAMHOST_TEST_BROWSER"
	if testbroker.InCI() {
		t.Fatal(reason)
	}
	t.Skip(reason)
	return ""
}

func startBrowser(path string) {
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(path), chromedp.DisableGPU, chromedp.WSURLReadTimeout(testkit.Patience),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"), chromedp.Flag("no-sandbox", os.Geteuid() == 0))
	allocator, stop := chromedp.NewExecAllocator(context.Background(), options...)
	browser.ctx, _ = chromedp.NewContext(allocator) // it ends with the allocator
	browser.err, browser.stop = chromedp.Do(browser.ctx), stop
}

// tab shows the page in a headless window of its own.
type tab struct {
	*testing.T
	ctx     context.Context
	handler atomic.Pointer[http.Handler]
}

// open mounts the handler under a prefix on loopback, and loads its page. An error in a script fails the test.
func open(t *testing.T, handler http.Handler) *tab {
	path := findBrowser(t)
	browser.start.Do(func() { startBrowser(path) })
	testkit.Must(t, browser.err)
	p := &tab{T: t}
	p.handler.Store(&handler)
	server := httptest.NewServer(http.StripPrefix("/ops", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		(*p.handler.Load()).ServeHTTP(w, r)
	})))
	t.Cleanup(server.Close)
	var thrown testkit.List[string]
	ctx, cancel := chromedp.NewContext(browser.ctx, chromedp.WithNewWindow(true), chromedp.WithListener(func(event any) {
		if e, ok := event.(*runtime.EventExceptionThrown); ok {
			thrown.Add(fmt.Sprintf("%s %+v", e.ExceptionDetails.Text, e.ExceptionDetails.Exception))
		}
	}))
	t.Cleanup(func() {
		cancel()
		for _, text := range thrown.All() {
			t.Error(text)
		}
	})
	p.ctx = ctx
	_, err := chromedp.Call(ctx, emulation.SetFocusEmulationEnabled, emulation.SetFocusEmulationEnabledParams{Enabled: true})
	testkit.Must(t, err)
	p.do(chromedp.EmulateViewport(1280, 900), chromedp.Navigate(server.URL+"/ops"))
	return p
}

func (p *tab) do(steps ...chromedp.Action[chromedp.Void]) {
	p.Helper()
	testkit.Must(p, chromedp.Do(p.ctx, steps...))
}

func evaluate[T any](p *tab, format string, args ...any) T {
	p.Helper()
	value, err := chromedp.Run(p.ctx, chromedp.Evaluate[T](fmt.Sprintf(format, args...)))
	testkit.Must(p, err)
	return value
}

// await asks less often than [testkit.Await], since each question costs the browser a layout.
func (p *tab) await(check func() error) {
	p.Helper()
	testkit.Await(p, func() error {
		err := check()
		if err != nil {
			time.Sleep(50 * time.Millisecond)
		}
		return err
	})
}

// holds waits until an expression is true.
func (p *tab) holds(format string, args ...any) {
	p.Helper()
	p.await(func() error {
		if !evaluate[bool](p, "Boolean("+format+")", args...) {
			return fmt.Errorf(format, args...)
		}
		return nil
	})
}

// texts returns those of the visible elements.
func (p *tab) texts(selector string) []string {
	return evaluate[[]string](p, `[...document.querySelectorAll(%q)].filter(e => e.checkVisibility()).map(e => e.textContent)`, selector)
}

// shows waits until an element is visible and has the text within its own.
func (p *tab) shows(selector, text string) {
	p.Helper()
	p.await(func() error {
		if got := strings.Join(p.texts(selector), ","); !strings.Contains(got, text) {
			return fmt.Errorf("%s shows %.300q, without %q", selector, got, text)
		}
		return nil
	})
}

// reads waits until the visible elements have exactly these texts.
func (p *tab) reads(selector string, want ...string) {
	p.Helper()
	p.await(func() error {
		if got := p.texts(selector); fmt.Sprintf("%q", got) != fmt.Sprintf("%q", want) {
			return fmt.Errorf("%s reads %q, want %q", selector, got, want)
		}
		return nil
	})
}

func (p *tab) count(selector string) int {
	return evaluate[int](p, `document.querySelectorAll(%q).length`, selector)
}

func (p *tab) focus(selector string) {
	p.Helper()
	p.holds(`(e => (e?.focus(), e === document.activeElement && !e.ariaDisabled && !e.ariaBusy))(document.querySelector(%q))`, selector)
}

func (p *tab) hasFocus(selector string) {
	p.Helper()
	p.holds(`document.activeElement.matches(%q)`, selector)
}

// press works a button with the keyboard, once it is ready.
func (p *tab) press(selector string) {
	p.Helper()
	p.focus(selector)
	p.do(chromedp.KeyEvent("\r"))
}

// tick changes a checkbox with the keyboard.
func (p *tab) tick(selector string) {
	p.Helper()
	p.focus(selector)
	p.do(chromedp.KeyEvent(" "))
}

// middle scrolls to an element, and returns the point at which to click it.
func (p *tab) middle(selector string) (x, y float64) {
	p.Helper()
	p.holds(`document.querySelector(%q)`, selector)
	at := evaluate[[2]float64](p, `(e => {
		e.scrollIntoView({block: 'center'});
		const box = e.getBoundingClientRect();
		return [box.x + box.width / 2, box.y + box.height / 2];
	})(document.querySelector(%q))`, selector)
	return at[0], at[1]
}

// inView reports whether all of an element is on the screen, and nothing covers its middle.
func (p *tab) inView(selector string) bool {
	return evaluate[bool](p, `(e => {
		const box = e.getBoundingClientRect();
		return box.left >= 0 && box.top >= 0 && box.right <= innerWidth && box.bottom <= innerHeight &&
			e.contains(document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2));
	})(document.querySelector(%q))`, selector)
}

var screenshots = os.Getenv("STREAMHOST_SCREENSHOTS")

// shoot saves light and dark screenshots in the folder that STREAMHOST_SCREENSHOTS names, if it is set.
func (p *tab) shoot(name string) {
	if screenshots == "" {
		return
	}
	for _, scheme := range []string{"dark", "light"} {
		_, err := chromedp.Call(p.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
			Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
		})
		testkit.Must(p, err)
		image, err := chromedp.Run(p.ctx, chromedp.CaptureScreenshot())
		testkit.Must(p, err)
		testkit.Must(p, os.WriteFile(filepath.Join(screenshots, name+"-"+scheme+".png"), image, 0o600))
	}
}
