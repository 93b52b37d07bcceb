// Package tab drives the page in Chromium as a person would, for the tests and the screenshot.
package tab

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"sync"
	"time"

	"github.com/chromedp/cdproto/browser"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
)

// ErrNoBrowser says that neither Chromium nor Chrome was found.
var ErrNoBrowser = errors.New("no Chromium was found; install it, or name its program in CHROMIUM")

const pollInterval = 40 * time.Millisecond

// Launch starts a browser without a window.
func Launch() (ctx context.Context, stop func(), err error) {
	names := []string{os.Getenv("CHROMIUM"), "chromium", "chromium-browser", "google-chrome", "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome"}
	i := slices.IndexFunc(names, func(name string) bool {
		_, err := exec.LookPath(name)
		return err == nil
	})
	if i < 0 {
		return nil, nil, ErrNoBrowser
	}
	// The defaults turn background networking off. Chromium's sandbox cannot start as root.
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(names[i]), chromedp.DisableGPU,
		chromedp.Flag("no-sandbox", os.Geteuid() == 0), chromedp.Flag("disable-component-update", true), chromedp.Flag("no-proxy-server", true))
	allocator, free := chromedp.NewExecAllocator(context.Background(), options...)
	ctx, cancel := chromedp.NewContext(allocator)
	stop = func() {
		cancel()
		free()
	}
	if err := chromedp.Do(ctx); err != nil {
		stop()
		return nil, nil, err
	}
	return ctx, stop, nil
}

// Failer is told when a step fails, and does not return. A *testing.T is one.
type Failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

// Tab is a page in a profile of its own.
type Tab struct {
	Ctx context.Context
	// Close discards the tab and its profile.
	Close func()
	// Patience bounds each wait.
	Patience time.Duration
	t        Failer

	mu      sync.Mutex
	traffic Traffic
}

// Traffic is what a tab has said and fetched.
type Traffic struct {
	Errors, Requests []string
	Bytes            int64
}

// Open returns a tab with a fresh profile.
func Open(browserCtx context.Context, t Failer) *Tab {
	t.Helper()
	tab := &Tab{t: t, Patience: time.Minute}
	tab.Ctx, tab.Close = chromedp.NewContext(browserCtx, chromedp.WithNewBrowserContext())
	tab.check(chromedp.Listen(tab.Ctx, tab.record))
	tab.Resize(1440, 900)
	return tab
}

func (tab *Tab) record(event any) {
	tab.mu.Lock()
	defer tab.mu.Unlock()
	traffic := &tab.traffic
	switch e := event.(type) {
	case *network.EventRequestWillBeSent:
		traffic.Requests = append(traffic.Requests, e.Request.URL)
	case *network.EventWebSocketCreated:
		traffic.Requests = append(traffic.Requests, e.URL)
	case *network.EventLoadingFinished:
		traffic.Bytes += int64(e.EncodedDataLength)
	case *runtime.EventExceptionThrown:
		traffic.Errors = append(traffic.Errors, fmt.Sprint(e.ExceptionDetails.Text, e.ExceptionDetails.Exception))
	case *runtime.EventConsoleAPICalled: // the page itself logs nothing but a panic
		for _, arg := range e.Args {
			traffic.Errors = append(traffic.Errors, string(arg.Value))
		}
	case *log.EventEntryAdded:
		if e.Entry.Level == "error" {
			traffic.Errors = append(traffic.Errors, e.Entry.Text+" "+e.Entry.URL)
		}
	}
}

// Traffic returns the console's errors and the requests so far.
func (tab *Tab) Traffic() Traffic {
	tab.mu.Lock()
	defer tab.mu.Unlock()
	return tab.traffic
}

func (tab *Tab) check(err error) {
	tab.t.Helper()
	if err != nil {
		tab.t.Fatalf("%v\nconsole: %q", err, tab.Traffic().Errors)
	}
}

// Do runs actions.
func (tab *Tab) Do(actions ...chromedp.Action[chromedp.Void]) {
	tab.t.Helper()
	ctx, cancel := context.WithTimeout(tab.Ctx, tab.Patience)
	defer cancel()
	tab.check(chromedp.Do(ctx, actions...))
}

// Resize sets the size of the window.
func (tab *Tab) Resize(width, height int64) { tab.Do(chromedp.EmulateViewport(width, height)) }

// SaveTo sends downloads to a folder.
func (tab *Tab) SaveTo(dir string) {
	tab.t.Helper()
	_, err := chromedp.CallBrowser(tab.Ctx, browser.SetDownloadBehavior, browser.SetDownloadBehaviorParams{
		Behavior: "allow", DownloadPath: dir, BrowserContextID: chromedp.FromContext(tab.Ctx).BrowserContextID,
	})
	tab.check(err)
}

// Eval returns the value of a JavaScript expression, once it has settled.
func Eval[T any](tab *Tab, expression string) T {
	tab.t.Helper()
	ctx, cancel := context.WithTimeout(tab.Ctx, tab.Patience)
	defer cancel()
	value, err := chromedp.Run(ctx, chromedp.Evaluate[T](expression, chromedp.EvalAwaitPromise))
	tab.check(err)
	return value
}

// Read is Eval for an expression that may be tried again. It outlasts a navigation, and
// an element that is being drawn afresh, either of which fails a single try.
func Read[T any](tab *Tab, expression string) T {
	tab.t.Helper()
	ctx, cancel := context.WithTimeout(tab.Ctx, tab.Patience)
	defer cancel()
	for {
		value, err := chromedp.Run(ctx, chromedp.Evaluate[T](expression, chromedp.EvalAwaitPromise))
		if err == nil {
			return value
		}
		select {
		case <-ctx.Done():
			tab.check(fmt.Errorf("%s: %w", expression, err))
		case <-time.After(pollInterval):
		}
	}
}

// Until waits for a JavaScript expression to be true, across navigations.
func (tab *Tab) Until(expression string) {
	tab.t.Helper()
	ctx, cancel := context.WithTimeout(tab.Ctx, tab.Patience)
	defer cancel()
	for ctx.Err() == nil {
		if ok, _ := chromedp.Run(ctx, chromedp.Evaluate[bool]("Boolean("+expression+")")); ok {
			return
		}
		time.Sleep(pollInterval)
	}
	tab.check(fmt.Errorf("never true: %s\npage: %.1000s", expression, Eval[string](tab, `[...document.querySelectorAll(".notice.error, .status, .toast, .scrubber .step, dialog, .drawer h2")].map(e => e.textContent).join(" | ")`)))
}

// Find is an expression for the first element that matches a selector and holds some text.
func Find(selector, text string) string {
	args, _ := json.Marshal([]string{selector, text}) // strings always encode
	return fmt.Sprintf("(([s, t]) => [...document.querySelectorAll(s)].find(e => e.textContent.includes(t)))(%s)", args)
}

// See waits for an element that matches a selector and holds some text.
func (tab *Tab) See(selector, text string) {
	tab.t.Helper()
	tab.Until(Find(selector, text))
}

// Settle waits until the page has shown what the last action changed, be it another page.
func (tab *Tab) Settle() {
	tab.t.Helper()
	Read[bool](tab, "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(() => done(true))))")
}

// Locate scrolls to what See waits for, and returns a point in it, given as shares of its size.
func (tab *Tab) Locate(selector, text string, across, down float64) (x, y float64) {
	tab.t.Helper()
	tab.See(selector, text)
	var last [2]float64
	for { // figures that come into view may still move it
		at := Read[[2]float64](tab, fmt.Sprintf(`(e => { e.scrollIntoView({block: "center", behavior: "instant"}); const box = e.getBoundingClientRect();
			return [box.x + %g * box.width, box.y + %g * box.height] })(%s)`, across, down, Find(selector, text)))
		if at == last {
			return at[0], at[1]
		}
		last = at
		tab.Settle()
	}
}

// Click clicks on what See waits for, with the mouse.
func (tab *Tab) Click(selector, text string) {
	tab.t.Helper()
	tab.Do(chromedp.MouseClickXY(tab.Locate(selector, text, 0.5, 0.5)))
}

// Press types keys.
func (tab *Tab) Press(keys string, modifiers ...chromedp.Modifier) {
	tab.t.Helper()
	// As from a keyboard, a raw key that the page handles types nothing. Else its character could press a button that has appeared since.
	raw := func(e *input.DispatchKeyEventParams) {
		if e.Type == kb.KeyDown {
			e.Type = "rawKeyDown"
		}
	}
	tab.Do(chromedp.KeyEvent(keys, chromedp.KeyModifiers(modifiers...), raw))
	tab.Settle()
}

// Fill replaces the text of a field, as pasting would.
func (tab *Tab) Fill(selector, value string) {
	tab.t.Helper()
	tab.See(selector, "")
	quoted, _ := json.Marshal(value) // a string always encodes
	Eval[bool](tab, fmt.Sprintf(`(e => { e.focus(); e.select(); return document.execCommand("insertText", false, %s) })(%s)`, quoted, Find(selector, "")))
	tab.Settle()
}

// Shoot writes what the window shows as a PNG file.
func (tab *Tab) Shoot(path string) {
	tab.t.Helper()
	data, err := chromedp.Run(tab.Ctx, chromedp.CaptureScreenshot())
	tab.check(err)
	tab.check(os.WriteFile(path, data, 0o644))
}
