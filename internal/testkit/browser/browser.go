// Package browser drives headless Chromium for tests.
package browser

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/stowage/stowage/internal/testkit/testenv"
)

// Tab is one page of a browser.
type Tab struct {
	t   testing.TB
	ctx context.Context
}

// Start returns the blank first tab of a browser that ends with the test.
func Start(t testing.TB) *Tab {
	t.Helper()
	testenv.NeedProgram(t, "chromium", "chromium")
	program, _ := exec.LookPath("chromium")
	// Chromium's helpers may still write there as it ends, which would fail the removal of a t.TempDir.
	profile, err := os.MkdirTemp("", "stowage-chromium-")
	testenv.Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(profile) })
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(program), chromedp.UserDataDir(profile), chromedp.DisableGPU, chromedp.WindowSize(1280, 900),
		chromedp.StartTimeout(testenv.Patience), chromedp.WSURLReadTimeout(testenv.Patience),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("no-proxy-server", true),
		// Tests have nothing to fetch from another machine, and nor has Chromium.
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"),
		// Its sandbox does not work for root.
		chromedp.Flag("no-sandbox", os.Geteuid() == 0),
	)
	allocator, cancel := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(cancel)
	return (&Tab{t, allocator}).Another()
}

// Another opens a blank tab in a window of its own, so that both stay visible.
func (tab *Tab) Another() *Tab {
	tab.t.Helper()
	ctx, cancel := chromedp.NewContext(tab.ctx, chromedp.WithNewWindow(true))
	tab.t.Cleanup(cancel)
	testenv.Must(tab.t, chromedp.Do(ctx))
	return &Tab{tab.t, ctx}
}

func run[T any](tab *Tab, action chromedp.Action[T]) (T, error) {
	ctx, cancel := context.WithTimeout(tab.ctx, testenv.Patience)
	defer cancel()
	return chromedp.Run(ctx, action)
}

// Run takes an action that must succeed.
func Run[T any](tab *Tab, action chromedp.Action[T]) T {
	tab.t.Helper()
	result, err := run(tab, action)
	testenv.Must(tab.t, err)
	return result
}

// Eval returns the value of some JavaScript, or that of its promise.
func Eval[T any](tab *Tab, script string) T {
	tab.t.Helper()
	return Run(tab, chromedp.Evaluate[T](script, chromedp.EvalAwaitPromise))
}

// Open loads a page, and marks it so that Reloaded can tell.
func (tab *Tab) Open(url string) {
	tab.t.Helper()
	Run(tab, chromedp.Navigate(url))
	Eval[bool](tab, "window.opened = true")
}

// Reloaded reports whether the document is another than the one that Open loaded.
func (tab *Tab) Reloaded() bool { return !Eval[bool](tab, "window.opened === true") }

// Press types keys into whatever has the focus.
func (tab *Tab) Press(keys string) {
	tab.t.Helper()
	Run(tab, chromedp.KeyEvent(keys))
}

// Text is the visible text of the elements that a selector finds, with single spaces. It is "" while a page loads.
func (tab *Tab) Text(selector string) string {
	text, _ := run(tab, chromedp.Evaluate[string](fmt.Sprintf(
		`[...document.querySelectorAll(%s)].filter(e => e.checkVisibility()).map(e => e.innerText).join(" ")`, strconv.Quote(selector))))
	return strings.Join(strings.Fields(text), " ")
}

// Await waits until that text has some words in it, and returns how long that took.
func (tab *Tab) Await(selector, words string) time.Duration {
	tab.t.Helper()
	began, seen, found := time.Now(), "", false
	defer func() {
		if !found {
			tab.t.Logf("%s has: %s", selector, seen)
		}
	}()
	testenv.Eventually(tab.t, fmt.Sprintf("%q in %s", words, selector), func() bool {
		seen = tab.Text(selector)
		found = strings.Contains(seen, words)
		return found
	})
	return time.Since(began)
}

// Complaints returns a function that lists the tab's script errors from now on, and what its policy has blocked.
func (tab *Tab) Complaints() func() []string {
	var mu sync.Mutex
	var complaints []string
	messages := chromedp.Console(tab.ctx)
	go func() {
		for message, err := range messages {
			if err == nil && (message.IsException() || message.Source == "security") {
				mu.Lock()
				complaints = append(complaints, message.String())
				mu.Unlock()
			}
		}
	}()
	return func() []string {
		mu.Lock()
		defer mu.Unlock()
		return complaints
	}
}
