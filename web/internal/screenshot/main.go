// Command screenshot runs the tour's first experiment on the default model, and takes the README's picture.
package main

import (
	"log"
	"log/slog"
	"net/http/httptest"
	"os"
	"time"

	"github.com/chromedp/chromedp"

	"kvlab/server"
	"kvlab/web/internal/tab"
)

// failer panics, so that the deferred calls stop the browser.
type failer struct{}

func (failer) Helper()                           {}
func (failer) Fatalf(format string, args ...any) { log.Panicf(format, args...) }

func main() {
	log.SetFlags(0)
	if len(os.Args) != 2 {
		log.Fatal("usage: screenshot FILE.png")
	}
	if err := shoot(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func shoot(path string) error {
	dir, err := os.MkdirTemp("", "kvlab-screenshot-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }() // it is in the system's own folder for leftovers
	lab, err := server.New(server.Options{Data: dir, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return err
	}
	defer lab.Close()
	listener := httptest.NewServer(lab)
	defer listener.Close()
	browser, stop, err := tab.Launch()
	if err != nil {
		return err
	}
	defer stop()

	page := tab.Open(browser, failer{})
	page.Patience = 10 * time.Minute // the model may have to be downloaded
	page.Do(chromedp.EmulateViewport(1440, 1232, chromedp.EmulateScale(1.5)), chromedp.Navigate(listener.URL))
	page.Click(".cell-head button", "Run")
	page.See(`.results[data-state="done"]`, "")
	page.Click(`.cell-head [aria-expanded="true"]`, "")
	page.Click("button.why", "")
	page.See(".drawer .spans", "")
	page.Do(chromedp.MouseEvent("mouseMoved", 0, 0))
	tab.Eval[bool](page, `scrollTo({top: 0, behavior: "instant"}), true`)
	page.See(`[data-figure="lost"] svg`, "")
	page.Settle()
	page.Shoot(path)
	return nil
}
