package web_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"kvlab/engine/experiment"
	"kvlab/internal/testserver"
	"kvlab/server"
	"kvlab/web"
	"kvlab/web/internal/tab"
)

// The tests share one browser, and each tab has a profile of its own.
var (
	browser     context.Context
	stopBrowser = func() {}
)

func TestMain(m *testing.M) {
	status := m.Run()
	stopBrowser()
	os.Exit(status)
}

type page struct {
	*tab.Tab
	t testing.TB
	// expected holds words of the console errors that the test provokes.
	expected []string
}

// open loads an address. When the test ends, the tab must have logged no error and asked no other host for anything.
func open(t testing.TB, address string) *page {
	t.Helper()
	if _, err := web.Page(""); err != nil {
		t.Skip(err)
	}
	if browser == nil {
		ctx, stop, err := tab.Launch()
		if err == tab.ErrNoBrowser { //nolint:errorlint // it is never wrapped
			t.Skip(err)
		} else if err != nil {
			t.Fatal(err)
		}
		browser, stopBrowser = ctx, stop
	}
	p := &page{Tab: tab.Open(browser, t), t: t}
	home := strings.Join(strings.SplitN(address, "/", 4)[:3], "/") + "/"
	if strings.HasPrefix(address, "file:") {
		home, _, _ = strings.Cut(address, "#")
	}
	t.Cleanup(func() {
		traffic := p.Traffic()
		p.Close()
		for _, e := range traffic.Errors {
			if !hasAny(e, p.expected, strings.Contains) {
				t.Errorf("console: %s", e)
			}
		}
		for _, url := range traffic.Requests {
			if !hasAny(url, []string{home, strings.Replace(home, "http", "ws", 1), "data:", "blob:"}, strings.HasPrefix) {
				t.Errorf("the page at %s asked for %.200s", home, url)
			}
		}
	})
	p.Do(chromedp.Navigate(address))
	return p
}

func hasAny(s string, words []string, has func(s, word string) bool) bool {
	for _, word := range words {
		if has(s, word) {
			return true
		}
	}
	return false
}

// openNotebook serves a notebook on the tiny checkpoint, and opens it.
func openNotebook(t testing.TB, text string) (*testserver.Server, *page) {
	t.Helper()
	s := testserver.Start(t, server.Options{})
	s.Write("test.md", text)
	p := open(t, s.URL+"#notebook=test.md")
	p.See(".cell", "")
	return s, p
}

var story = "# A story\n\n" + testserver.Block("experiment", testserver.Story)

func (p *page) finished() {
	p.t.Helper()
	p.See(`.results[data-state="done"]`, "")
}

func (p *page) text(selector string) string {
	p.t.Helper()
	p.See(selector, "")
	return tab.Read[string](p.Tab, tab.Find(selector, "")+".textContent")
}

func (p *page) value(selector string) string {
	p.t.Helper()
	p.See(selector, "")
	return tab.Read[string](p.Tab, tab.Find(selector, "")+".value")
}

func (p *page) count(selector string) int {
	p.t.Helper()
	return tab.Eval[int](p.Tab, fmt.Sprintf("document.querySelectorAll(%q).length", selector))
}

// shows waits until the lanes' texts are those of a result.
func (p *page) shows(result experiment.Result) {
	p.t.Helper()
	var texts []string
	for _, lane := range result.Lanes {
		texts = append(texts, lane.Text)
	}
	want, _ := json.Marshal(texts)
	p.Until(fmt.Sprintf(`JSON.stringify([...document.querySelectorAll(".pane.output")].map(e => e.textContent)) == JSON.stringify(%s)`, want))
}

// download clicks on something, and returns the path of the file that it saves.
func (p *page) download(selector, text string) string {
	p.t.Helper()
	dir := p.t.TempDir()
	p.SaveTo(dir)
	p.Click(selector, text)
	for start := time.Now(); time.Since(start) < p.Patience; time.Sleep(20 * time.Millisecond) {
		if files, _ := os.ReadDir(dir); len(files) == 1 && !strings.HasSuffix(files[0].Name(), ".crdownload") && files[0].Name()[0] != '.' {
			return filepath.Join(dir, files[0].Name())
		}
	}
	p.t.Fatalf("%s %q saved nothing", selector, text)
	return ""
}

func read(t testing.TB, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// kvlabRun gives an experiment to the command line.
func kvlabRun(t testing.TB, source string) (result experiment.Result) {
	t.Helper()
	program, err := exec.LookPath("../bin/kvlab")
	if err != nil {
		t.Skip("bin/kvlab is missing; run make build")
	}
	cmd := exec.Command(program, "run", "--json", "--device", "cpu", "-")
	cmd.Stdin = strings.NewReader(fmt.Sprintf("model: %q\n%s", testserver.Model(), source))
	out, err := cmd.Output()
	if err == nil {
		err = json.Unmarshal(out, &result)
	}
	if err != nil {
		t.Fatal(err)
	}
	return result
}

// shoot saves the page light and dark, wide and narrow, if KVLAB_SHOTS names a folder for that.
func shoot(p *page, name string) { shootAt(p, name, "") }

// shootAt is shoot with the element that a selector names in the middle of each picture.
func shootAt(p *page, name, selector string) {
	dir := os.Getenv("KVLAB_SHOTS")
	if dir == "" {
		return
	}
	for _, scheme := range []string{"dark", "light"} {
		if _, err := chromedp.Call(p.Ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
			Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
		}); err != nil {
			p.t.Fatal(err)
		}
		for _, width := range []int64{390, 1440} {
			p.Resize(width, 900)
			if selector != "" {
				p.Locate(selector, "", 0.5, 0.5)
			}
			time.Sleep(time.Second) // charts are drawn again once the page is quiet
			p.Shoot(filepath.Join(dir, fmt.Sprintf("%s-%s-%d.png", name, scheme, width)))
		}
	}
}
