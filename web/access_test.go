package web_test

import (
	"os"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"kvlab/internal/testserver"
	"kvlab/web/internal/tab"
)

// axe is where `make axe` puts axe-core.
const axe = "../.tools/axe.min.js"

const smallStudy = `tasks: [{kind: needle, items: 4, length: 256}]
max_tokens: 6
policies: [streaming]
budgets: [25%]`

// tabTo presses Tab until the focus is on an element that matches a selector and holds some text.
func (p *page) tabTo(selector, text string, modifiers ...chromedp.Modifier) {
	p.t.Helper()
	p.See(selector, text)
	p.Until(`!document.querySelector(".lazy:empty, .window:empty")`)
	for range 60 {
		if tab.Eval[bool](p.Tab, "document.activeElement == "+tab.Find(selector, text)) {
			return
		}
		p.Do(chromedp.KeyEvent(kb.Tab, chromedp.KeyModifiers(modifiers...)))
	}
	p.t.Fatalf("Tab never reaches %s %q", selector, text)
}

func (p *page) command(words string) {
	p.t.Helper()
	p.Until(`!document.querySelector("dialog")`)
	p.Press("k", chromedp.ModifierCtrl)
	p.Until(`document.activeElement.matches("[role=combobox]")`)
	p.Press(words + kb.Enter)
}

func TestKeyboardAlone(t *testing.T) {
	s, p := openNotebook(t, story)
	p.tabTo(`[name="budget"]`, "")
	p.Press("32")
	p.Press(kb.Enter, chromedp.ModifierCtrl)
	p.finished()
	p.See(".holds", "Budget 32")

	p.tabTo(".pane.output", "")
	for _, move := range []struct{ keys, step string }{{kb.ArrowLeft + kb.ArrowLeft, "21"}, {kb.ArrowRight, "22"}, {",", "21"}, {".", "22"}, {" ", "23"}} {
		p.Press(move.keys)
		p.See(".scrubber", "Step "+move.step+" of")
	}
	p.Press("]]")
	p.See("figcaption", "the heads of layer 1")
	p.Press("+")
	p.See(".scrubber button", "Reset zoom")
	p.Press(kb.Enter)
	p.See(".drawer h2", "The life of")
	p.Press(kb.Escape)
	p.Until(`!document.querySelector(".drawer") && document.activeElement.matches(".pane.output")`)

	p.tabTo("button.why", "")
	p.Press(kb.Enter)
	p.tabTo(".drawer button", "Pin and rerun")
	p.Press(kb.Enter)
	p.See(".pin-answer", "in the control")
	p.command("delete cell")

	p.command("add prose")
	p.Until(`document.activeElement.matches(".markdown textarea")`)
	p.Press("Typed." + kb.Escape)
	p.See(".prose p", "Typed.")
	p.Press(kb.ArrowUp, chromedp.ModifierAlt)
	p.command("delete cell")
	p.See(".toast", "Deleted")
	p.Press("z", chromedp.ModifierCtrl)
	p.Press("s", chromedp.ModifierCtrl)
	p.See(".saved", "Saved")
	if before, _, _ := strings.Cut(s.Read("test.md"), "```experiment"); !strings.Contains(before, "Typed.") {
		t.Errorf("the prose is not above the experiment:\n%s", s.Read("test.md"))
	}
	p.Press("?")
	p.See("dialog", "Previous eviction")
	p.Press(kb.Escape)
	p.Until(`!document.querySelector("dialog")`)
}

func TestAxeFindsNothingSerious(t *testing.T) {
	script, err := os.ReadFile(axe)
	if err != nil {
		t.Skip("axe-core is missing; run make axe")
	}
	_, p := openNotebook(t, story+"\n"+testserver.Block("study", smallStudy)+"\n"+testserver.Block("experiment", "budgit: 1"))
	p.Click(".bar button", "Run all")
	p.See(".report", "Verdict")
	p.Click(".policies summary", "")
	p.Click("button.why", "")
	tab.Eval[bool](p.Tab, string(script)+"\n;true")
	audit := func(state, within string) {
		t.Helper()
		p.Until(`!document.querySelector(".lazy:empty, .window:empty")`)
		faults := tab.Eval[[]string](p.Tab, `axe.run("`+within+`", {resultTypes: ["violations"]}).then(r => r.violations
			.filter(v => ["serious", "critical"].includes(v.impact))
			.map(v => v.id + ": " + v.nodes.slice(0, 3).map(n => n.html.slice(0, 160) + " " + n.failureSummary).join("; ")))`)
		for _, fault := range faults {
			t.Errorf("%s: %s", state, fault)
		}
		if over := tab.Eval[int](p.Tab, "document.documentElement.scrollWidth - innerWidth"); over > 0 {
			t.Errorf("%s: the page is %d px too wide", state, over)
		}
	}
	for _, theme := range []string{"light", "dark"} {
		p.Until(`document.documentElement.dataset.theme == "` + theme + `"`)
		p.Resize(1440, 900)
		p.Settle()
		audit(theme+", wide", "html")
		p.Resize(390, 800)
		p.Settle()
		audit(theme+", narrow", "html")
		p.command("light and dark")
	}
	p.Fill(`.scrubber [name="position"]`, "20")
	p.See(`[data-figure="token-score"]`, "")
	audit("a token's life", ".drawer")
	p.Press("k", chromedp.ModifierCtrl)
	p.See("dialog", "")
	audit("commands", "dialog")
	p.Press(kb.Escape)
	for _, dialog := range []string{"open or import", "share the", "help"} {
		p.command(dialog)
		p.See("dialog h3", "")
		audit(dialog, "dialog")
		p.Press(kb.Escape)
	}
}
