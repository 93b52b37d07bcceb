//go:build !js

package state

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"kvlab/internal/testserver"
	"kvlab/notebooks"
	"kvlab/server"
	"kvlab/wasm/internal/testhost"
)

var story = "# A story\n\n" + testserver.Block("experiment", testserver.Story)

type visit struct {
	*App
	host   *testhost.Host
	server *testserver.Server
	t      *testing.T
}

func serve(t *testing.T, text string) *visit {
	s := testserver.Start(t, server.Options{})
	s.Write("test.md", text)
	return (&visit{server: s, t: t}).open("#notebook=test.md")
}

// open starts another visit, in the same browser if this one has any.
func (v *visit) open(address string) *visit {
	v.t.Helper()
	next := &visit{host: testhost.New(v.t, v.server.URL, address), server: v.server, t: v.t}
	if v.host != nil {
		next.host.Storage = v.host.Storage
	}
	next.App = New(next.host)
	next.host.Render = next.Sync
	next.host.Until("it opens", func() bool { return next.Doc != nil || next.Problem != nil })
	return next
}

func (v *visit) saved() string {
	v.t.Helper()
	v.host.Until("it is saved", func() bool { return !v.Doc.Unsaved })
	return v.server.Read(v.Doc.Name)
}

func (v *visit) outline() string {
	var sources []string
	for _, c := range v.Doc.Cells {
		sources = append(sources, c.Source)
	}
	return strings.Join(sources, " ")
}

func TestEachChangeIsUndoneAndRedone(t *testing.T) {
	const text = "a\n\n<!-- cell -->\n\nb\n"
	v := serve(t, text)
	a, b := v.Doc.Cells[0], v.Doc.Cells[1]
	history := []string{"a b"}
	for _, c := range []struct {
		do   func()
		want string
	}{
		{func() { v.Type(a, "ax"); v.Type(a, "axy") }, "axy b"},
		{func() { v.Add(1, notebooks.Prose, "c") }, "axy c b"},
		{func() { v.Move(b, -1); v.Move(a, -1) }, "axy b c"},
		{func() { v.Duplicate(b) }, "axy b b c"},
		{func() { v.Delete(a) }, "b b c"},
	} {
		c.do()
		if v.outline() != c.want {
			t.Fatalf("cells are %q, want %q", v.outline(), c.want)
		}
		history = append(history, c.want)
	}
	if again := v.saved(); strings.Count(again, "<!-- cell -->") != 2 {
		t.Errorf("saved %q", again)
	}
	for i := len(history) - 2; i >= 0; i-- {
		v.Undo()
		if v.outline() != history[i] {
			t.Fatalf("undo gives %q, want %q", v.outline(), history[i])
		}
	}
	if got := v.saved(); got != text || v.Doc.CanUndo() {
		t.Errorf("after undoing all, the file is %q", got)
	}
	for _, want := range history[1:] {
		v.Redo()
		if v.outline() != want {
			t.Fatalf("redo gives %q, want %q", v.outline(), want)
		}
	}
}

func TestPastedBlocksBecomeCells(t *testing.T) {
	v := serve(t, "a\n")
	v.Type(v.Doc.Cells[0], story+"\nAfter.")
	v.FinishProse(v.Doc.Cells[0])
	if len(v.Doc.Cells) != 3 || v.Doc.Cells[1].Spec == nil {
		t.Errorf("cells are %q", v.outline())
	}
}

func TestEditElsewhereIsNeverOverwrittenUnasked(t *testing.T) {
	for name, c := range map[string]struct {
		choose      func(*App)
		file, shown string
	}{
		"keep mine":   {(*App).KeepMine, "mine\n", "mine"},
		"take theirs": {(*App).TakeTheirs, "theirs\n", "theirs"},
		"keep both":   {(*App).KeepBoth, "theirs\n", "mine"},
	} {
		t.Run(name, func(t *testing.T) {
			v := serve(t, "old\n")
			v.server.Write("test.md", "theirs\n")
			v.Type(v.Doc.Cells[0], "mine")
			v.host.Until("the conflict shows", func() bool { return v.Doc.Conflict != nil })
			v.OpenNotebook(notebooks.Tour)
			v.host.Pass(5 * time.Second)
			if v.server.Read("test.md") != "theirs\n" || v.outline() != "mine" {
				t.Fatalf("the file is %q and the page %q", v.server.Read("test.md"), v.outline())
			}
			c.choose(v.App)
			if own := v.saved(); own != c.shown+"\n" || v.server.Read("test.md") != c.file || v.outline() != c.shown {
				t.Errorf("%s is %q, test.md %q and the page %q", v.Doc.Name, own, v.server.Read("test.md"), v.outline())
			}
		})
	}
}

func TestFileDeletedElsewhereLosesNoEdit(t *testing.T) {
	v := serve(t, "old\n")
	if err := os.Remove(filepath.Join(v.server.Options.Data, "notebooks", "test.md")); err != nil {
		t.Fatal(err)
	}
	v.Type(v.Doc.Cells[0], "mine")
	v.host.Until("the conflict shows", func() bool { return v.Doc.Conflict != nil })
	v.KeepBoth()
	if v.saved() != "mine\n" {
		t.Errorf("saved %q", v.saved())
	}
}

func TestChangeOnDiskIsTakenInAndKeepsResults(t *testing.T) {
	v := serve(t, story)
	c := v.run()
	v.server.Write("test.md", story+"\nAdded.\n")
	v.Refresh()
	v.host.Until("it is loaded", func() bool { return len(v.Doc.Cells) == 3 })
	if v.Doc.Cells[1] != c || c.Link() == "" {
		t.Error("the result is gone")
	}
}

func TestSavingOutlastsTheNetwork(t *testing.T) {
	v := serve(t, "old\n")
	// With Deaf the file is written, so the next try finds a version that it does not know.
	for text, fault := range map[string]*bool{"down": &v.host.Down, "deaf": &v.host.Deaf} {
		*fault = true
		v.Type(v.Doc.Cells[0], text)
		v.host.Until("saving fails", func() bool { return v.Doc.SaveProblem != nil })
		*fault = false
		if v.saved() != text+"\n" {
			t.Errorf("saved %q, want %q", v.saved(), text)
		}
	}
}

func TestImportRenameDownloadDelete(t *testing.T) {
	v := serve(t, "old\n")
	named := func(name string) { v.host.Until("it is "+name, func() bool { return v.Doc.Name == name }) }
	v.Import("Bad.md", "\xff\x00")
	if v.Notice == nil || !strings.Contains(v.Notice.Text, "UTF-8") {
		t.Errorf("a file that is no text gives %+v", v.Notice)
	}
	v.Import("My Spec.YAML", "\uFEFFprompt: Hi\r\nmax_tokens: 2\r\n")
	named("My Spec.md")
	if v.Doc.Cells[0].Spec == nil {
		t.Errorf("imported %q", v.Doc.Text())
	}
	v.Import("arms.yml", ExampleStudy)
	named("arms.md")
	if v.Doc.Cells[0].Kind != notebooks.Study {
		t.Errorf("imported %q", v.Doc.Text())
	}
	windows := "\uFEFF" + strings.ReplaceAll(story, "\n", "\r\n")
	v.Import("test.md", windows)
	v.host.Until("it is imported", func() bool { return v.Doc.Title == "A story" })
	v.Rename("new")
	named("new.md")
	v.DownloadNotebook()
	v.host.Until("it is downloaded", func() bool { return len(v.host.Downloads) > 0 })
	if string(v.host.Downloads["new.md"]) != windows || v.server.Read("test.md") != "old\n" {
		t.Errorf("downloaded %q, and test.md is %q", v.host.Downloads["new.md"], v.server.Read("test.md"))
	}
	v.DeleteNotebook()
	named(notebooks.Tour)
	if v.server.Read("new.md") != "" {
		t.Error("the file is still there")
	}
}
