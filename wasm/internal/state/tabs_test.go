//go:build !js

package state

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"kvlab/notebooks"
)

const twoCells = "a\n\n<!-- cell -->\n\nb\n"

func (v *visit) refreshed() {
	done := false
	v.refresh(func() { done = true })
	v.host.Until("it is refreshed", func() bool { return done })
}

func TestUndoTakesBackOneOfTheUsersOwnActions(t *testing.T) {
	v := serve(t, twoCells)
	a, b := v.Doc.Cells[0], v.Doc.Cells[1]
	expect := func(do func(), want string) {
		t.Helper()
		do()
		if v.outline() != want {
			t.Fatalf("cells are %q, want %q", v.outline(), want)
		}
	}
	v.TypeField(a, "budget", "a1")
	v.TypeField(a, "budget", "a12")
	v.TypeField(a, "seed", "a12x")
	v.Run(a)
	v.TypeField(a, "seed", "a12xy")
	expect(v.Undo, "a12x b")
	expect(v.Undo, "a12 b")

	v.Delete(b)
	deleted := v.Notice
	v.Type(a, "a123")
	expect(deleted.Undo, "a123 b")

	v.saved()
	v.server.Write("test.md", "a123\n\n<!-- cell -->\n\nb\n\n<!-- cell -->\n\ntheirs\n")
	expect(v.refreshed, "a123 b theirs")
	expect(v.Undo, "a123 theirs")
	expect(v.Undo, "a12 theirs")
	expect(v.Redo, "a123 theirs")

	v.saved()
	v.server.Write("test.md", "rewritten\n")
	v.refreshed()
	expect(v.Undo, "rewritten")
	if v.Notice == nil || !strings.Contains(v.Notice.Text, "changed elsewhere") {
		t.Errorf("the notice is %+v", v.Notice)
	}
}

func TestEachFileOperationChecksTheVersion(t *testing.T) {
	for name, operation := range map[string]func(*App){"rename": func(a *App) { a.Rename("new") }, "delete": (*App).DeleteNotebook} {
		v := serve(t, "old\n")
		v.server.Write("test.md", "theirs\n")
		operation(v.App)
		v.host.Until("their change is loaded", func() bool { return v.outline() == "theirs" })
		if v.server.Read("test.md") != "theirs\n" || v.Doc.Name != "test.md" {
			t.Errorf("after a %s, %s is open and test.md is %q", name, v.Doc.Name, v.server.Read("test.md"))
		}
	}
	v := serve(t, "old\n")
	v.server.Write("test.md", "theirs\n")
	v.DownloadNotebook()
	v.host.Until("it is downloaded", func() bool { return string(v.host.Downloads["test.md"]) == "theirs\n" })

	other := v.open("#notebook=test.md")
	other.Rename("moved")
	other.host.Until("it is renamed", func() bool { return other.Doc.Name == "moved.md" })
	v.refreshed()
	if v.Doc.Conflict == nil {
		t.Error("a notebook that was renamed elsewhere counts as saved")
	}
}

func TestASecondClickOnASlowServerSendsNothing(t *testing.T) {
	v := serve(t, story)
	c := v.run()
	v.Share(c)
	v.MakeLink()
	v.MakeLink()
	v.NewNotebook()
	v.NewNotebook()
	v.host.Until("it is made", func() bool { return v.Doc.Name == "untitled.md" })
	v.Open(DialogLinks)
	v.host.Pass(time.Second)
	if len(v.Links) != 1 || v.server.Read("untitled 2.md") != "" {
		t.Errorf("there are %d links, and a second notebook %q", len(v.Links), v.server.Read("untitled 2.md"))
	}
}

var marker = regexp.MustCompile(`w\d+\.`)

// editing is two tabs and an outside editor, who each write words that occur once.
type editing struct {
	t      *testing.T
	random *rand.Rand
	tabs   [2]*visit
	dir    string
	// wanted has the words that nobody has knowingly given up. own has, for each tab,
	// those that it wrote or has itself deleted or loaded, and so may undo.
	wanted map[string]bool
	own    [2]map[string]bool
	log    []string
}

func (e *editing) word(tab int) string {
	word := fmt.Sprintf("w%d.", len(e.log))
	e.wanted[word] = true
	if tab >= 0 {
		e.own[tab][word] = true
	}
	return word
}

func (e *editing) giveUp(tab int, text string) {
	for _, word := range marker.FindAllString(text, -1) {
		delete(e.wanted, word)
		e.own[tab][word] = true
	}
}

func (e *editing) files() (all string) {
	paths, _ := filepath.Glob(filepath.Join(e.dir, "*.md"))
	for _, path := range paths {
		data, _ := os.ReadFile(path)
		all += string(data)
	}
	return all
}

func (e *editing) travel(tab int, do func()) {
	v := e.tabs[tab]
	before := v.Doc.Text()
	do()
	for _, word := range marker.FindAllString(before, -1) {
		if strings.Contains(v.Doc.Text(), word) {
			continue
		}
		if !e.own[tab][word] {
			e.t.Fatalf("tab %d undid another's %s in %q", tab, word, e.log)
		}
		delete(e.wanted, word)
	}
}

func (e *editing) answerConflict(tab int) {
	v := e.tabs[tab]
	switch conflict, answer := v.Doc.Conflict, e.random.IntN(3); {
	case conflict == nil:
	case conflict.Version == "" || answer == 0:
		v.KeepBoth()
	case answer == 1:
		e.giveUp(tab, conflict.Text)
		v.KeepMine()
	default:
		e.giveUp(tab, v.Doc.Text())
		for _, word := range marker.FindAllString(conflict.Text, -1) {
			e.own[tab][word] = true
		}
		v.TakeTheirs()
	}
}

func (e *editing) act(tab int) {
	v, other := e.tabs[tab], e.tabs[1-tab]
	d := v.Doc
	prose := slices.DeleteFunc(slices.Clone(d.Cells), func(c *Cell) bool { return c.Kind != notebooks.Prose })
	actions := []string{"add", "undo", "undo", "redo", "rename", "remove", "outside", "refresh", "join", "answer", "answer", "wait", "wait", "wait"}
	if len(prose) > 0 {
		actions = append(actions, "type", "type", "type", "type", "delete")
	}
	action := actions[e.random.IntN(len(actions))]
	e.log = append(e.log, fmt.Sprint(tab, " ", action))
	switch action {
	case "type":
		c := prose[e.random.IntN(len(prose))]
		v.Type(c, c.Source+" "+e.word(tab))
	case "add":
		v.Add(e.random.IntN(len(d.Cells)+1), notebooks.Prose, e.word(tab))
	case "delete":
		c := prose[e.random.IntN(len(prose))]
		e.giveUp(tab, c.Source)
		v.Delete(c)
	case "undo":
		e.travel(tab, v.Undo)
	case "redo":
		e.travel(tab, v.Redo)
	case "rename":
		v.Rename(fmt.Sprint("name ", len(e.log)))
	case "remove":
		if !d.Shipped && !d.Unsaved && e.random.IntN(2) == 0 {
			e.giveUp(tab, d.Text())
			v.DeleteNotebook()
		}
	case "outside":
		if text := v.server.Read(d.Name); text != "" {
			v.server.Write(d.Name, text+"\n<!-- cell -->\n\n"+e.word(-1)+"\n")
		}
	case "refresh":
		v.refreshed()
		if d == v.Doc && !d.Unsaved && !d.writing && d.Conflict == nil && !d.Shipped && v.server.Read(d.Name) != d.Text() {
			e.t.Fatalf("tab %d says saved, and is not, after %q", tab, e.log)
		}
	case "join":
		if v.server.Read(other.Doc.Name) != "" {
			v.OpenNotebook(other.Doc.Name)
		}
	case "answer":
		e.answerConflict(tab)
	case "wait":
		v.host.Pass(time.Duration(e.random.IntN(700)) * time.Millisecond)
	}
	if v.Doc == nil { // the notebook that it asked for had just gone
		v.OpenNotebook(notebooks.Tour)
		v.host.Until("the tour opens", func() bool { return v.Doc != nil })
	}
}

func TestNoTextIsLostWithoutAQuestion(t *testing.T) {
	for seed := range uint64(12) {
		first := serve(t, twoCells)
		e := &editing{
			t: t, random: rand.New(rand.NewPCG(seed, 17)), tabs: [2]*visit{first, first.open("#notebook=test.md")},
			dir: filepath.Join(first.server.Options.Data, "notebooks"), wanted: map[string]bool{}, own: [2]map[string]bool{{}, {}},
		}
		for range 120 {
			e.act(e.random.IntN(2))
		}
		for _, v := range e.tabs {
			v.host.Until("all is saved", func() bool {
				if v.Doc != nil && v.Doc.Conflict != nil {
					v.KeepBoth()
				}
				return v.Doc == nil || !v.Doc.Unsaved
			})
		}
		for word := range e.wanted {
			if !strings.Contains(e.files(), word) {
				t.Fatalf("seed %d lost %s in %q", seed, word, e.log)
			}
		}
		if len(e.wanted) == 0 {
			t.Errorf("seed %d left no word to look for", seed)
		}
	}
}
