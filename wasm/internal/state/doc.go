package state

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"kvlab/notebooks"
	"kvlab/server/protocol"
	"kvlab/wasm/internal/replay"
)

// Doc is the open notebook.
type Doc struct {
	// Name is that of its file. It is "" for a link, and until an experiment from a link is saved.
	Name, Title string
	Cells       []*Cell
	// Active is the cell that keys, the drawer and the address refer to. It may be nil.
	Active *Cell
	// ReadOnly is set for what a Link shows.
	ReadOnly bool
	Link     protocol.Link
	// Shipped is set until the user's own copy is saved.
	Shipped bool
	Saving

	book *notebooks.Notebook
	history
	// packed is the spec that came in the address.
	packed string
	// waiting lists the cells that "run all" has yet to start.
	waiting []*Cell
}

func (a *App) newDoc(file protocol.Notebook) (*Doc, *protocol.Problem) {
	book, err := notebooks.Parse([]byte(file.Text))
	if err != nil {
		return nil, protocol.Problemf(protocol.CodeInvalid, "%v", err)
	}
	d := &Doc{Name: file.Name, Shipped: file.Shipped, book: book, Saving: Saving{version: file.Version, saved: file.Text}}
	for _, c := range book.Cells {
		d.Cells = append(d.Cells, a.newCell(c))
	}
	if runnable := d.Runnable(); len(runnable) > 0 {
		runnable[0].Open = true
	}
	d.retitle()
	return d, nil
}

func (a *App) newCell(content notebooks.Cell) *Cell {
	a.cells++
	c := &Cell{Cell: content, ID: "cell-" + strconv.Itoa(a.cells), cursor: replay.NewCursor()}
	c.parse()
	return c
}

// Runnable returns the experiments and studies.
func (d *Doc) Runnable() []*Cell {
	return slices.DeleteFunc(slices.Clone(d.Cells), func(c *Cell) bool { return c.Kind == notebooks.Prose })
}

func (d *Doc) notebook() *notebooks.Notebook {
	d.book.Cells = nil
	for _, c := range d.Cells {
		c.spell()
		d.book.Cells = append(d.book.Cells, c.Cell)
	}
	return d.book
}

// Text returns the notebook as its file should be.
func (d *Doc) Text() string { return string(d.notebook().Bytes()) }

// HasHeading reports whether the prose gives the title.
func (d *Doc) HasHeading() bool { return d.book.Title() != "" }

// FromLink reports whether this is an experiment that came in the address and has not been saved.
func (d *Doc) FromLink() bool { return d.packed != "" }

// Waiting reports whether "run all" has yet to start a cell.
func (d *Doc) Waiting(c *Cell) bool { return slices.Contains(d.waiting, c) }

func (d *Doc) retitle() {
	d.Title = cmp.Or(d.notebook().Title(), strings.TrimSuffix(d.Name, ".md"), "Untitled")
}

// Add puts a new cell at an index, and opens it for editing. It returns nil if the notebook is full.
func (a *App) Add(index int, kind notebooks.Kind, source string) *Cell {
	if len(a.Doc.Cells) >= notebooks.MaxCells {
		a.Notify("A notebook holds at most " + strconv.Itoa(notebooks.MaxCells) + " cells. Start another.")
		return nil
	}
	c := a.newCell(notebooks.Cell{Kind: kind, Source: source})
	c.Open = true
	a.perform(a.splice(nil, index, c))
	a.host.Focus(c.FocusID())
	a.check(c)
	return c
}

// After returns the index that follows a cell, or the end for nil.
func (d *Doc) After(c *Cell) int {
	if i := slices.Index(d.Cells, c); i >= 0 {
		return i + 1
	}
	return len(d.Cells)
}

// Duplicate adds a copy of a cell below it.
func (a *App) Duplicate(c *Cell) { a.Add(a.Doc.After(c), c.Kind, c.Source) }

// Move swaps a cell with the one above, for -1, or below, for 1.
func (a *App) Move(c *Cell, by int) {
	if i := slices.Index(a.Doc.Cells, c); i >= 0 && i+by >= 0 && i+by < len(a.Doc.Cells) {
		a.perform(a.splice([]*Cell{c}, i+by, c))
		a.host.Focus(c.ID)
	}
}

// Delete removes a cell and cancels its run.
func (a *App) Delete(c *Cell) {
	i := slices.Index(a.Doc.Cells, c)
	if i < 0 {
		return
	}
	a.Cancel(c)
	a.perform(a.splice([]*Cell{c}, i))
	d := a.Doc
	if d.Active != nil {
		a.host.Focus(d.Active.ID)
	}
	// The notice brings back this cell, whatever has been done since.
	a.Notify("Deleted the cell.").Undo = func() {
		a.Notice = nil
		if a.Doc == d {
			a.perform(a.splice(nil, i, c))
		}
	}
}

// EditProse opens a prose cell's editor.
func (a *App) EditProse(c *Cell) {
	c.Open = true
	a.host.Focus(c.FocusID())
}

// FinishProse closes a prose cell's editor. Blocks that were pasted into it become cells.
func (a *App) FinishProse(c *Cell) {
	c.Open, a.Doc.typing = false, fieldOf{}
	a.host.Focus(c.ID)
	book, err := notebooks.Parse([]byte(c.Source))
	if err != nil || !slices.ContainsFunc(book.Cells, func(c notebooks.Cell) bool { return c.Kind != notebooks.Prose }) {
		return
	}
	var cells []*Cell
	for _, part := range book.Cells {
		cells = append(cells, a.newCell(notebooks.Cell{Kind: part.Kind, Source: part.Source}))
		a.check(cells[len(cells)-1])
	}
	a.perform(a.splice([]*Cell{c}, slices.Index(a.Doc.Cells, c), cells...))
	a.host.Focus(cells[0].ID)
}

// Next moves to the cell after the given one, if there is one.
func (a *App) Next(c *Cell) {
	if d := a.Doc; d.After(c) < len(d.Cells) {
		d.Active = d.Cells[d.After(c)]
		a.host.Focus(d.Active.ID)
	}
}
