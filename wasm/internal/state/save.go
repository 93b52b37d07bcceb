package state

import (
	"slices"
	"time"

	"kvlab/server/protocol"
	"kvlab/wasm/internal/api"
)

const saveAfter, saveAgainAfter = 500 * time.Millisecond, 3 * time.Second

// Saving is how a Doc stands to its file.
type Saving struct {
	// Unsaved is set from an edit until the server has it on disk.
	Unsaved bool
	// SaveProblem is why the last save failed. It will be tried again.
	SaveProblem *protocol.Problem
	// Conflict is the file as someone else has changed it; its Version is "" if they deleted
	// it. Nothing is saved until the user has chosen what to keep.
	Conflict *protocol.Notebook

	version, saved string
	edits          int
	writing        bool
	// then waits for the save to succeed.
	then func()
}

func (a *App) changed() {
	d := a.Doc
	d.retitle()
	d.Unsaved = true
	d.edits++
	edits := d.edits
	a.host.After(saveAfter, func() {
		if a.Doc == d && d.edits == edits {
			a.Save()
		}
	})
}

// Save writes the notebook now, unless it would overwrite an edit made elsewhere.
func (a *App) Save() {
	d := a.Doc
	if d == nil || d.ReadOnly || d.writing || d.Conflict != nil {
		return
	}
	file := protocol.Notebook{Text: d.Text(), Version: d.version}
	if file.Text == d.saved && d.Name != "" {
		a.settled(d)
		return
	}
	call := api.To(protocol.RouteSaveNotebook, d.Name)
	if d.Name == "" {
		call, file.Name = api.To(protocol.RouteCreateNotebook), fileName(d.Title)
	}
	d.writing = true
	api.JSON(a.Client, call.With(file), func(stored protocol.Notebook, problem *protocol.Problem) {
		stored.Text = file.Text
		switch {
		case problem == nil:
			a.written(d, stored)
		case problem.Code == protocol.CodeConflict || problem.Code == protocol.CodeNotFound:
			a.compare(d, file.Text)
		default:
			a.notWritten(d, problem)
		}
	})
}

func (a *App) written(d *Doc, file protocol.Notebook) {
	d.Name, d.version, d.saved = file.Name, file.Version, file.Text
	d.writing, d.Shipped, d.packed = false, false, ""
	a.host.Remember("last", d.Name)
	a.tellOtherTabs(d.Name + " " + d.version)
	a.Save() // for what was typed meanwhile
}

// tellOtherTabs makes this browser's other tabs look at their files, as they do on any change of its storage.
func (a *App) tellOtherTabs(change string) { a.host.Remember("changed", change) }

func (a *App) notWritten(d *Doc, problem *protocol.Problem) {
	d.writing, d.SaveProblem = false, problem
	a.stay(d)
	a.host.After(saveAgainAfter, func() {
		if a.Doc == d {
			a.Save()
		}
	})
}

func (a *App) settled(d *Doc) {
	then := d.then
	d.Unsaved, d.SaveProblem, d.then = false, nil, nil
	a.rememberResults()
	if then != nil {
		then()
	}
}

// compare finds out why a save was refused. If an earlier answer was lost, the file is our own.
func (a *App) compare(d *Doc, text string) {
	api.JSON(a.Client, api.To(protocol.RouteNotebook, d.Name), func(file protocol.Notebook, problem *protocol.Problem) {
		switch {
		case problem != nil && problem.Code != protocol.CodeNotFound:
			a.notWritten(d, problem)
		case problem == nil && file.Text == text:
			a.written(d, file)
		default:
			if d.isGone(file, problem) {
				file = protocol.Notebook{}
			}
			d.writing, d.SaveProblem, d.Conflict = false, nil, &file
			a.stay(d)
		}
	})
}

// leave calls then once nothing is left unsaved. If saving fails, the notebook stays open.
func (a *App) leave(then func()) {
	d := a.Doc
	if d == nil || !d.Unsaved {
		then()
		return
	}
	d.then = then
	if d.Conflict != nil {
		a.stay(d)
	}
	a.Save()
}

func (a *App) stay(d *Doc) {
	if d.then != nil {
		d.then, a.Dialog, a.fragment = nil, "", ""
		a.Notify("This notebook stays open, since its changes are not saved.")
	}
}

// isGone reports whether reading the file found it deleted or renamed. A shipped notebook may then show through.
func (d *Doc) isGone(file protocol.Notebook, problem *protocol.Problem) bool {
	return problem != nil && problem.Code == protocol.CodeNotFound || file.Shipped && !d.Shipped
}

// Refresh takes in a change that was made on disk or in another tab, if nothing here is unsaved.
func (a *App) Refresh() { a.refresh(a.checkStudies) }

// refresh calls then when it has ended, whatever it found.
func (a *App) refresh(then func()) {
	d := a.Doc
	if d == nil || d.Name == "" || d.Unsaved || d.writing {
		then()
		return
	}
	name, version := d.Name, d.version
	api.JSON(a.Client, api.To(protocol.RouteNotebook, name), func(file protocol.Notebook, problem *protocol.Problem) {
		switch {
		case a.Doc != d || d.Unsaved || d.writing || d.Name != name || d.version != version:
		case d.isGone(file, problem):
			d.Conflict = &protocol.Notebook{}
		case problem != nil:
		case file.Version == version:
			d.Conflict = nil // it is back
		default:
			if cells, ok := a.adopt(file); ok {
				d.Cells = cells
				d.retitle()
				a.Notify("Loaded the changes that were made elsewhere.")
			}
		}
		then()
	})
}

// adopt makes a file the one that the notebook is based on, and returns its cells. Those
// that equal one of the page's are that one, with its results and its steps of undo.
func (a *App) adopt(file protocol.Notebook) (cells []*Cell, ok bool) {
	fresh, problem := a.newDoc(file)
	if a.fail(problem) {
		return nil, false
	}
	d := a.Doc
	old := slices.Clone(d.Cells)
	for i, c := range fresh.Cells {
		if j := slices.IndexFunc(old, func(o *Cell) bool { return o.Kind == c.Kind && o.Source == c.Source }); j >= 0 {
			old[j].Cell, fresh.Cells[i] = c.Cell, old[j]
			old = slices.Delete(old, j, j+1)
		} else {
			a.check(c)
		}
	}
	d.book, d.Shipped, d.Conflict, d.version, d.saved = fresh.book, file.Shipped, nil, file.Version, file.Text
	if !slices.Contains(fresh.Cells, d.Active) {
		d.Active = nil
	}
	return fresh.Cells, true
}

// TakeTheirs ends a conflict with the file's text. Undo brings back the user's own.
func (a *App) TakeTheirs() {
	if cells, ok := a.adopt(*a.Doc.Conflict); ok {
		a.perform(a.splice(slices.Clone(a.Doc.Cells), 0, cells...))
		a.Doc.Unsaved = false
	}
}

// KeepMine ends a conflict by overwriting the version that the user was told of.
func (a *App) KeepMine() {
	d := a.Doc
	d.version, d.saved, d.Conflict = d.Conflict.Version, d.Conflict.Text, nil
	a.Save()
}

// KeepBoth ends a conflict by saving the user's text under a new name.
func (a *App) KeepBoth() {
	a.Doc.Name, a.Doc.Conflict, a.Doc.Unsaved = "", nil, true
	a.Save()
}
