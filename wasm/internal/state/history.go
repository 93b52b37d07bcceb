package state

import "slices"

const maxUndo = 200

// action changes the open notebook, and returns the action that takes that back. It
// does nothing and returns nil if the cells that it is about have been changed elsewhere.
// So Undo only ever takes back what was done on this page.
type action func() (inverse action)

// history has the inverses of the user's actions, and of their undoing.
type history struct {
	undo, redo []action
	// typing is the field whose keystrokes in a row are one step of undo.
	typing fieldOf
}

type fieldOf struct {
	cell *Cell
	name string
}

// rewrite is the action that gives a cell another text.
func (a *App) rewrite(c *Cell, source string) action {
	return func() action {
		if !slices.Contains(a.Doc.Cells, c) {
			return nil
		}
		before := c.Source
		a.setSource(c, source)
		a.Doc.Active = c
		return a.rewrite(c, before)
	}
}

// splice is the action that takes some cells out and puts others at an index. Cells
// keep their results, so a deleted one comes back whole.
func (a *App) splice(out []*Cell, index int, in ...*Cell) action {
	return func() action {
		d := a.Doc
		rest := slices.DeleteFunc(slices.Clone(d.Cells), func(c *Cell) bool { return slices.Contains(out, c) })
		if len(rest)+len(out) != len(d.Cells) || slices.ContainsFunc(rest, func(c *Cell) bool { return slices.Contains(in, c) }) {
			return nil
		}
		at, from := min(index, len(rest)), index
		if len(out) > 0 {
			from = slices.Index(d.Cells, out[0])
		}
		d.Cells, d.Active = slices.Insert(rest, at, in...), nil
		if len(d.Cells) > 0 {
			d.Active = d.Cells[min(at, len(d.Cells)-1)]
		}
		return a.splice(in, from, out...)
	}
}

// perform does an action as a step of undo, and reports whether it could be done.
func (a *App) perform(do action) bool {
	inverse := do()
	if inverse == nil {
		return false
	}
	d := a.Doc
	d.history = history{undo: append(d.undo[max(len(d.undo)+1-maxUndo, 0):], inverse)}
	a.changed()
	return true
}

// CanUndo reports whether there is an action to take back.
func (d *Doc) CanUndo() bool { return len(d.undo) > 0 }

// CanRedo reports whether there is an Undo to take back.
func (d *Doc) CanRedo() bool { return len(d.redo) > 0 }

// Undo takes back the user's last action.
func (a *App) Undo() { a.travel(&a.Doc.undo, &a.Doc.redo) }

// Redo takes back the last Undo.
func (a *App) Redo() { a.travel(&a.Doc.redo, &a.Doc.undo) }

func (a *App) travel(from, to *[]action) {
	if len(*from) == 0 {
		return
	}
	last := len(*from) - 1
	inverse := (*from)[last]()
	*from, a.Doc.typing, a.Notice = (*from)[:last], fieldOf{}, nil
	if inverse == nil {
		a.Notify("That cell has been changed elsewhere since, so it stays as it is.")
		return
	}
	*to = append(*to, inverse)
	a.changed()
}

// IsTyping reports whether the last action was a keystroke in a cell.
func (d *Doc) IsTyping(c *Cell) bool { return d.typing.cell == c }

// Type replaces a cell's text from its text editor.
func (a *App) Type(c *Cell, source string) { a.TypeField(c, "", source) }

// TypeField replaces a cell's text from a field of its form. Keystrokes in a row in one field are one step of undo.
func (a *App) TypeField(c *Cell, name, source string) {
	d, field := a.Doc, fieldOf{c, name}
	if d.typing == field && slices.Contains(d.Cells, c) {
		a.setSource(c, source)
		a.changed()
		return
	}
	a.Edit(c, source)
	d.typing = field
}

// Edit replaces a cell's text as a step of undo of its own.
func (a *App) Edit(c *Cell, source string) { a.perform(a.rewrite(c, source)) }
