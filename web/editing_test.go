package web_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"kvlab/internal/testserver"
	"kvlab/server"
	"kvlab/web/internal/tab"
)

// inView waits until an element lies wholly in the window, with nothing over its middle.
func (p *page) inView(selector, text string) {
	p.t.Helper()
	p.Until(`(e => { const box = e?.getBoundingClientRect(); return box && box.top >= 0 && box.bottom <= innerHeight && box.right <= innerWidth &&
		e.contains(document.elementFromPoint(box.x + box.width/2, box.y + box.height/2)) })(` + tab.Find(selector, text) + `)`)
}

func TestATapReachesOnlyWhatIsOnShow(t *testing.T) {
	s, p := openNotebook(t, "First.\n\n<!-- cell -->\n\nSecond.\n\n<!-- cell -->\n\nThird.\n")
	p.Resize(390, 800)
	const hiddenAndLive = `[...document.querySelectorAll(".between")].some(e => (style => style.opacity == "0" && style.pointerEvents != "none")(getComputedStyle(e)))`
	if tab.Eval[bool](p.Tab, hiddenAndLive) {
		t.Error("a hidden control takes clicks")
	}
	p.UseTouch()
	p.Until(`[...document.querySelectorAll(".between")].every(e => getComputedStyle(e).opacity == "1")`)
	p.Tap(".between button", "Delete")
	p.See(".toast", "Deleted")
	p.Tap(".toast button", "Undo")
	p.See(".prose", "First.")
	p.See(".saved", "Saved")
	if !strings.HasPrefix(s.Read("test.md"), "First.") {
		t.Errorf("the file is %q", s.Read("test.md"))
	}
}

func TestADoubleClickActsOnce(t *testing.T) {
	s, p := openNotebook(t, story)
	p.DoubleClick(".run", "Run")
	p.finished()
	p.Click(".cell-head button", "Share")
	p.DoubleClick("dialog button", "Create link")
	first := p.value("#share-url")
	p.Click("dialog button", "Create another link")
	p.Until(`document.querySelectorAll(".address:has([id^=share-url])").length == 2`)
	shoot(p, "share")
	p.DoubleClick("dialog button", "Revoke")
	p.Press(kb.Escape)
	p.Click(".cell-head button", "Share")
	if p.value("#share-url") != first || p.count("[id^=share-url]") != 1 {
		t.Fatalf("%d links are left", p.count("[id^=share-url]"))
	}

	guest := open(t, first)
	guest.finished()
	guest.DoubleClick(".bar button", "Fork")
	guest.See(".bar .file", "-fork.md")
	guest.Click(".bar button", "Notebooks")
	guest.DoubleClick("dialog button", "New notebook")
	guest.See(".bar .file", "untitled.md")
	if files, _ := os.ReadDir(filepath.Join(s.Options.Data, "notebooks")); len(files) != 3 {
		t.Errorf("the notebooks are %v", files)
	}

	p.Click("dialog button", "Revoke")
	p.See("dialog button", "Create link")
	guest.expected = []string{"404"}
	guest.Do(chromedp.Navigate(first))
	guest.See("h1", "This link no longer works")
	shoot(guest, "revoked")
}

func TestANewTokenKeepsTheEditAndResumesTheRun(t *testing.T) {
	const old, fresh = "the token that the page knows", "the token after the restart"
	s := testserver.Start(t, server.Options{Token: old})
	s.Write("test.md", story)
	p := open(t, s.URL+"#notebook=test.md&token="+old)
	p.expected = []string{"401", "WebSocket"}
	p.See(".saved", "Saved")
	s.Replace(func(o *server.Options) { o.Token = fresh })

	p.Fill(`[name="budget"]`, "32")
	p.See("dialog", "needs its token")
	p.Press(kb.Escape)
	p.See(".saved", "Not saved")
	p.Click(".run", "Run")
	p.See(".status", "Waiting for you to sign in")
	p.Fill("dialog input", "a wrong token")
	p.Press(kb.Enter)
	p.See("dialog .error", "not this server's token")
	shoot(p, "token")
	p.Fill("dialog input", fresh)
	p.Press(kb.Enter)
	p.finished()
	p.See(".holds", "Budget 32")
	p.Until(`document.querySelector(".saved").textContent == "Saved" && !document.querySelector(".locked")`)
	if !strings.Contains(s.Read("test.md"), "budget: 32") {
		t.Errorf("the file is %q", s.Read("test.md"))
	}

	p.Click(".bar button", "Sign out")
	p.See("h1", "This server needs its token")
}

func TestAFaultIsMarkedAndInView(t *testing.T) {
	formula := strings.Repeat("attn_sum * 2 + ", 20) + "agee"
	_, p := openNotebook(t, testserver.Block("experiment", "prompt: Hello\nbudget: 8\npolicies:\n  - lazy\n  - snapkv\n  - {name: mine, score: age}"))
	p.Resize(1280, 600)
	for i := range 2 {
		tab.Eval[bool](p.Tab, `document.querySelectorAll(".policies li > details")[`+string(rune('0'+i))+`].open = true`)
	}
	p.Fill(`[name="budget"]`, "abc")
	p.inView(`.fault [name="budget"][aria-invalid]`, "")
	p.inView(".status .error", "abc")
	shoot(p, "fault")

	p.Fill(`[name="budget"]`, "64")
	p.Until(`!document.querySelector(".fault")`)
	p.Click(".policies li:last-child summary", "")
	p.Fill(`li:last-child [name="score"]`, formula)
	p.inView(`.fault [name="score"]`, "")
	p.inView(".formula mark", "a")
	if after := tab.Eval[string](p.Tab, `document.querySelector(".formula mark").nextSibling.data`); after != "gee " {
		t.Errorf("the mark stands before %q", after)
	}
	shoot(p, "formula")

	p.Click(".bar button", "Undo")
	p.Until(`!document.querySelector(".fault") && document.querySelector('[name="budget"]').value == "64"`)
	p.Click(".bar button", "Redo")
	p.See(".formula", "gee")
}

func TestImportedNotebooksKeepTheirNamesAndLinks(t *testing.T) {
	long := strings.Repeat("a_very_long_name_", 8) + ".md"
	s, p := openNotebook(t, story)
	dir := t.TempDir()
	for _, file := range [][2]string{{long, "# Long"}, {"My other+1.md", "# Other"}, {"my_notes.md", "# Notes\n\nSee [the other](./My%20other+1.md)."}} {
		if err := os.WriteFile(filepath.Join(dir, file[0]), []byte(file[1]), 0o600); err != nil {
			t.Fatal(err)
		}
		p.Click(".bar button", "Notebooks")
		p.Upload("dialog input[type=file]", filepath.Join(dir, file[0]))
		p.See(".bar .file", file[0])
	}
	p.Click(".bar button", "Share")
	p.Click("dialog button", "Create link")
	link := p.value("#share-url")
	p.Press(kb.Escape)
	p.Click(".prose a", "the other")
	p.See("h1", "Other")

	p.Resize(390, 500)
	p.Click(".bar button", "Notebooks")
	p.inView("dialog .row", "Long")
	if height := tab.Eval[int](p.Tab, tab.Find("dialog .row", "Long")+".offsetHeight"); height > 60 {
		t.Errorf("a long name makes its row %d px high", height)
	}
	shoot(p, "notebooks")
	p.Resize(390, 500)
	p.Press(kb.Escape)
	p.Press("k", chromedp.ModifierCtrl)
	p.See("[role=combobox]", "")
	p.Press(kb.ArrowUp)
	p.inView(`[aria-selected="true"]`, "Help")

	guest := open(t, link)
	guest.Click(".prose a", "the other")
	guest.See("h1", "Other")
	s.Replace(func(o *server.Options) { o.Token = "a token that the guest lacks" })
	open(t, link).See(".prose", "the other (a notebook that is not shared here)")
}

func TestAnOutsideEditSurvivesRename(t *testing.T) {
	s, p := openNotebook(t, "Mine.\n")
	p.expected = []string{"409", "404"}
	p.command("rename")
	p.Fill("dialog input", "new")
	s.Write("test.md", "Theirs.\n")
	p.Press(kb.Enter)
	p.See("dialog .error", "so it was not renamed")
	p.See(".prose", "Theirs.")
	p.Press(kb.Enter)
	p.See(".bar .file", "new.md")

	if err := os.Remove(filepath.Join(s.Options.Data, "notebooks", "new.md")); err != nil {
		t.Fatal(err)
	}
	tab.Eval[bool](p.Tab, `dispatchEvent(new Event("focus"))`)
	p.See(".saved", "Not saved")
	p.See(".conflict", "deleted or renamed elsewhere")
}

func TestAChatIsPastedEditedAndRun(t *testing.T) {
	_, p := openNotebook(t, story)
	p.Click("button", "Paste a chat")
	p.Fill("dialog textarea", `{"prompt": 1}`)
	p.Click("dialog button", "Use this chat")
	p.See("dialog .error", "no messages")
	p.Fill("dialog textarea", `{"model": "other", "max_tokens": 6, "messages": [{"role": "system", "content": "Be <b>brief</b>."},
		{"role": "user", "content": "My order is 4711."}, {"role": "assistant", "content": "Noted."}]}`)
	shoot(p, "paste")
	p.Click("dialog button", "Use this chat")
	p.See(".toast", "Left out of the request: model.")
	p.Click("button", "+ Message")
	p.Until(`document.activeElement.matches(".chat li:nth-child(4) textarea")`)
	p.Press("Which order?")
	p.Click(".run", "Run")
	p.finished()
	p.Click(".tabs button", "YAML")
	p.shows(kvlabRun(t, p.value(".code textarea")))

	p.Click(".tabs button", "Form")
	p.Click(".check", "Reply to each user turn")
	p.See(".check", "Also answer")
	p.Click(".tabs button", "YAML")
	if source := p.value(".code textarea"); !strings.Contains(source, "turns:") || !strings.Contains(source, "Which order?") {
		t.Errorf("the cell is:\n%s", source)
	}
}
