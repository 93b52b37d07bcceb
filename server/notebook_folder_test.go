package server

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"kvlab/notebooks"
	"kvlab/server/protocol"
)

type notebook = protocol.Notebook

func TestEditsAreNeverSilentlyOverwritten(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "not yet there")
	l := newLab(t, Options{Notebooks: dir})
	const text = "\uFEFF# Über 100%\r\n\r\nno last line end"
	n := call[notebook](l, protocol.RouteCreateNotebook, notebook{Name: "Über 100% #1", Text: text})
	path := filepath.Join(dir, "Über 100% #1.md")
	onDisk := func() string { return string(must(os.ReadFile(path))(t)) }
	if back := call[notebook](l, protocol.RouteNotebook, nil, n.Name); back.Text != text || onDisk() != text || back.Title != "Über 100%" {
		t.Errorf("read back %+v", back)
	}
	if again := call[notebook](l, protocol.RouteCreateNotebook, notebook{Name: n.Name}); again.Name != "Über 100% #1 2.md" || onDisk() != text {
		t.Errorf("the same name again gave %q", again.Name)
	}

	saved := call[notebook](l, protocol.RouteSaveNotebook, notebook{Text: "one tab", Version: n.Version}, n.Name)
	call[notebook](l, protocol.RouteSaveNotebook, notebook{Text: "one tab", Version: n.Version}, n.Name)
	wantProblem(t, l.try(protocol.RouteSaveNotebook, notebook{Text: "another tab", Version: n.Version}, n.Name), protocol.CodeConflict, "not saved")
	must(0, os.WriteFile(path, []byte("on disk"), 0o600))(t)
	wantProblem(t, l.try(protocol.RouteSaveNotebook, notebook{Text: "more", Version: saved.Version}, n.Name), protocol.CodeConflict, "not saved")
	wantProblem(t, l.try(protocol.RouteRenameNotebook, notebook{Name: n.Name}, "Über 100% #1 2"), protocol.CodeConflict, "already")
	if onDisk() != "on disk" || len(must(os.ReadDir(dir))(t)) != 2 {
		t.Errorf("the file has %q, in %v", onDisk(), must(os.ReadDir(dir))(t))
	}

	renamed := call[notebook](l, protocol.RouteRenameNotebook, notebook{Name: "final.MD"}, n.Name)
	wantProblem(t, l.try(protocol.RouteSaveNotebook, notebook{Text: "late", Version: renamed.Version}, n.Name), protocol.CodeNotFound, "renamed")
	must(0, l.try(protocol.RouteDeleteNotebook, nil, "final"))(t)
	wantProblem(t, l.try(protocol.RouteDeleteNotebook, nil, "final"), protocol.CodeNotFound, "")
}

func TestEditedCopyHidesAShippedNotebook(t *testing.T) {
	l := newLab(t, Options{})
	tours := func() []notebook {
		return slices.DeleteFunc(call[[]notebook](l, protocol.RouteNotebooks, nil), func(n notebook) bool { return n.Name != notebooks.Tour })
	}
	shipped := tours()[0]
	wantProblem(t, l.try(protocol.RouteDeleteNotebook, nil, shipped.Name), protocol.CodeForbidden, "comes with kvlab")
	call[notebook](l, protocol.RouteSaveNotebook, notebook{Text: "# Mine", Version: shipped.Version}, shipped.Name)
	if now := tours(); len(now) != 1 || now[0].Shipped || now[0].Title != "Mine" {
		t.Errorf("listed %+v", now)
	}
	must(0, l.try(protocol.RouteDeleteNotebook, nil, shipped.Name))(t)
	if now := tours(); !shipped.Shipped || now[0] != shipped {
		t.Errorf("listed %+v, want %+v", now, shipped)
	}
}

func TestNotebooksStayInTheirFolder(t *testing.T) {
	root := t.TempDir()
	dir := filepath.Join(root, "notebooks")
	must(0, os.Mkdir(dir, 0o700))(t)
	must(0, os.WriteFile(filepath.Join(root, "private.md"), []byte("# Private"), 0o600))(t)
	must(0, os.Symlink("../private.md", filepath.Join(dir, "link.md")))(t)
	must(0, os.WriteFile(filepath.Join(dir, "wide.md"), []byte("\xff\xfe#\x00"), 0o600))(t)
	l := newLab(t, Options{Notebooks: dir})
	for _, name := range []string{"../private", `..\private`, filepath.Join(root, "private.md"), ".hidden", "a\nb"} {
		wantProblem(t, l.try(protocol.RouteNotebook, nil, name), protocol.CodeInvalid, "cannot name")
		wantProblem(t, l.try(protocol.RouteDeleteNotebook, nil, name), protocol.CodeInvalid, "cannot name")
		wantProblem(t, l.try(protocol.RouteCreateNotebook, notebook{Name: name}), protocol.CodeInvalid, "cannot name")
	}
	wantProblem(t, l.try(protocol.RouteNotebook, nil, "link"), protocol.CodeForbidden, "cannot be opened")
	wantProblem(t, l.try(protocol.RouteNotebook, nil, "wide"), protocol.CodeInvalid, "UTF-8")
	if list := call[[]notebook](l, protocol.RouteNotebooks, nil); list[0].Title != "" || list[1].Name != "wide.md" {
		t.Errorf("listed %+v", list)
	}
}
