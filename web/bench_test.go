package web_test

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/systeminfo"
	"github.com/chromedp/chromedp"

	"kvlab/internal/synthetic"
	"kvlab/internal/testserver"
	"kvlab/server"
	"kvlab/web/internal/tab"
)

// serveSynthetic returns a server, a link, and the size of the data folder.
func serveSynthetic(t testing.TB, shape synthetic.Shape) (s *testserver.Server, link string, stored int64) {
	dir := t.TempDir()
	link, err := synthetic.Store(dir, shape)
	if err != nil {
		t.Fatal(err)
	}
	_ = filepath.Walk(dir, func(_ string, info fs.FileInfo, _ error) error {
		stored += info.Size()
		return nil
	})
	return testserver.Start(t, server.Options{Data: dir}), "e/" + link, stored
}

// firstScreen is true once the answers and the strips are there, and each text in the window shows what its lane holds.
const firstScreen = `(all => !!document.querySelector(".answer") && !!document.querySelector(".strip") && all.every(w => w.querySelector(".kept, .gone")))(
	[...document.querySelectorAll(".window")].filter(w => w.getBoundingClientRect().top < innerHeight))`

// opened waits for all prompts, as the lanes hold them. Those out of view come with the other figures.
func (p *page) opened(lanes int) {
	p.Until(fmt.Sprintf(`document.querySelectorAll(".pane.prompt:has(.kept, .gone)").length == %d`, lanes))
}

// needleShows reports whether lane 1's map has a column of its own colour at the needle, between evicted ones.
func (p *page) needleShows(shape synthetic.Shape) bool {
	p.Locate(`[data-figure="retention"]`, "", 0, 0)
	p.Until(fmt.Sprintf(`document.querySelectorAll('[data-figure="retention"] canvas').length == %d`, shape.Lanes))
	p.Settle()
	return tab.Eval[bool](p.Tab, fmt.Sprintf(`(c => {
		const row = c.getContext("2d").getImageData(0, c.height >> 1, c.width, 1).data, at = Math.floor(c.width * %g)
		const tinted = x => Math.abs(row[4 * x] - row[4 * x + 2]) > 40
		return [at - 1, at, at + 1].some(tinted) && !tinted(at - 3) && !tinted(at + 3)
	})(document.querySelectorAll('[data-figure="retention"] canvas')[1])`, float64(shape.Needle())/float64(shape.Positions)))
}

func TestLongRecordingStaysSmallInThePage(t *testing.T) {
	shape := synthetic.Shape{Positions: 20000, Steps: 200, Layers: 2, KVHeads: 2, Lanes: 2}
	s, link, _ := serveSynthetic(t, shape)
	p := open(t, s.URL+link+fmt.Sprintf("#lane=1&position=%d", shape.Needle()))
	p.opened(shape.Lanes)
	p.See(".lane:nth-child(2) .prompt .kept.selected", "")
	if n := p.count(".prompt .token"); n > 1000 {
		t.Errorf("%d tokens are in the document", n)
	}
	if !p.needleShows(shape) {
		t.Error("the needle is lost in the map")
	}
	if tab.Eval[bool](p.Tab, `[...document.querySelectorAll("canvas")].some(c => c.width > innerWidth || c.height > innerHeight)`) {
		t.Error("a canvas is larger than the window")
	}
}

// scrub moves the scrubber in every frame, forth and back, and returns the frames' times in milliseconds.
const scrub = `new Promise(done => {
	const range = document.querySelector('.scrubber [type="range"]'), times = [], frames = 120
	const frame = () => {
		times.push(performance.now())
		if (times.length > frames) return done(times.slice(1).map((t, i) => t - times[i]))
		range.value = Math.round(range.max * Math.abs(2 * times.length / frames - 1))
		range.dispatchEvent(new Event("input", {bubbles: true}))
		requestAnimationFrame(frame)
	}
	requestAnimationFrame(frame)
})`

func BenchmarkScrub(b *testing.B) {
	b.Run("usual", func(b *testing.B) { timeScrubbing(b, synthetic.Usual) })
	b.Run("thinking", func(b *testing.B) { timeScrubbing(b, synthetic.Thinking) })
}

func timeScrubbing(b *testing.B, shape synthetic.Shape) {
	s, link, stored := serveSynthetic(b, shape)
	p := open(b, s.URL+link)
	p.opened(shape.Lanes)
	for _, figure := range []string{"texts", "kl", "retention", "heads"} {
		b.Run(figure, func(b *testing.B) {
			p.Locate(fmt.Sprintf(`[data-figure=%q]`, figure), "", 0, 0)
			// The whole window is the figure's, and not the overview's, which scrubbing hardly changes.
			p.Until(fmt.Sprintf(`(document.querySelector('[data-figure=%q]').scrollIntoView({behavior: "instant"}), true)`, figure))
			tab.Eval[[]float64](p.Tab, scrub)
			var times []float64
			for b.Loop() {
				times = append(times, tab.Eval[[]float64](p.Tab, scrub)...)
			}
			slices.Sort(times)
			b.ReportMetric(float64(len(times))/b.Elapsed().Seconds(), "frames/s")
			b.ReportMetric(times[len(times)*95/100], "p95-ms/frame")
			b.ReportMetric(float64(stored)/1e6, "stored-MB")
		})
	}
}

// BenchmarkOpen goes from a fresh profile to the first screen, and on to all lanes' texts. Its traffic and memory are those after all figures were shown.
func BenchmarkOpen(b *testing.B) {
	for _, c := range []struct {
		name  string
		shape synthetic.Shape
	}{{"usual", synthetic.Usual}, {"largest", synthetic.Largest}} {
		b.Run(c.name, func(b *testing.B) {
			s, link, _ := serveSynthetic(b, c.shape)
			var first, seconds []float64
			for b.Loop() {
				p := open(b, s.URL+link)
				p.Until(firstScreen)
				first = append(first, tab.Eval[float64](p.Tab, "performance.now() / 1000"))
				p.opened(c.shape.Lanes)
				seconds = append(seconds, tab.Eval[float64](p.Tab, "performance.now() / 1000"))
				if !p.needleShows(c.shape) {
					b.Error("the needle is lost in the map")
				}
				p.Locate(`[data-figure="attention"] canvas`, "", 0, 0)
				p.Until(`!document.querySelector(".area > .note")`)
				b.ReportMetric(float64(p.Traffic().Bytes)/1e6, "fetched-MB")
				b.ReportMetric(rendererPeak(b)/1e6, "tab-MB")
				p.Close()
				time.Sleep(time.Second) // its process ends
			}
			slices.Sort(seconds)
			slices.Sort(first)
			b.ReportMetric(first[len(first)/2], "s/first-screen")
			b.ReportMetric(seconds[len(seconds)/2], "s/all-texts")
			b.ReportMetric(0, "ns/op")
		})
	}
}

// rendererPeak returns the most resident memory that any of the browser's tabs has had, in bytes. It is 0 except on Linux.
func rendererPeak(t testing.TB) (peak float64) {
	info, err := chromedp.CallBrowser(browser, systeminfo.GetProcessInfo, cdp.Empty{})
	if err != nil {
		t.Fatal(err)
	}
	for _, process := range info.ProcessInfo {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", process.ID))
		if m := regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status); m != nil && process.Type == "renderer" {
			kib, _ := strconv.ParseFloat(string(m[1]), 64)
			peak = max(peak, 1024*kib)
		}
	}
	return peak
}
