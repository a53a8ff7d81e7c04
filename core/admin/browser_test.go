package admin_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"github.com/streamhost/streamhost/internal/testbroker"
	"github.com/streamhost/streamhost/internal/testkit"
)

// tab shows the page in a headless browser of its own.
type tab struct {
	*testing.T
	ctx context.Context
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

// open mounts the handler under a prefix on loopback, and loads its page.
func open(t *testing.T, handler http.Handler) *tab {
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(findBrowser(t)), chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"), chromedp.Flag("no-sandbox", os.Geteuid() == 0))
	server := httptest.NewServer(http.StripPrefix("/ops", handler))
	t.Cleanup(server.Close)
	ctx, cancel := context.WithTimeout(context.Background(), 2*testkit.Patience)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)
	p := &tab{t, ctx}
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

// shows waits until an element is visible and has the text.
func (p *tab) shows(selector, text string) {
	p.Helper()
	testkit.Eventually(p, selector+" to show "+text, func() bool {
		return strings.Contains(evaluate[string](p,
			`[...document.querySelectorAll(%q)].filter(e => e.checkVisibility()).map(e => e.textContent).join()`, selector), text)
	})
}

func (p *tab) count(selector string) int {
	return evaluate[int](p, `document.querySelectorAll(%q).length`, selector)
}

// press works a button with the keyboard, once it can take the focus.
func (p *tab) press(selector string) {
	p.Helper()
	testkit.Eventually(p, selector+" to take the focus", func() bool {
		return evaluate[bool](p, `(e => (e?.focus(), e === document.activeElement))(document.querySelector(%q))`, selector)
	})
	p.do(chromedp.KeyEvent("\r"))
}

// shoot saves light and dark screenshots in the folder that STREAMHOST_SCREENSHOTS names, if it is set.
func (p *tab) shoot(name string) {
	dir := os.Getenv("STREAMHOST_SCREENSHOTS")
	if dir == "" {
		return
	}
	for _, scheme := range []string{"dark", "light"} {
		_, err := chromedp.Call(p.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
			Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
		})
		testkit.Must(p, err)
		image, err := chromedp.Run(p.ctx, chromedp.FullScreenshot(100))
		testkit.Must(p, err)
		testkit.Must(p, os.WriteFile(filepath.Join(dir, name+"-"+scheme+".png"), image, 0o600))
	}
}
