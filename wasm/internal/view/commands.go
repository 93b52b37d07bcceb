package view

import (
	"slices"
	"strings"

	"kvlab/notebooks"
	"kvlab/wasm/internal/replay"
	"kvlab/wasm/internal/state"
	"kvlab/wasm/internal/ui"
)

// command is something that the palette offers, a key does, or both.
type command struct {
	name string
	// keys is as keyName writes it.
	keys string
	// typing lets the keys work inside a text field too.
	typing bool
	// do is nil while the command makes no sense.
	do func()
}

// commands is the one table behind the palette, the keys and the help.
func (p *Page) commands() []command {
	a, d := p.app, p.app.Doc
	when := func(ok bool, do func()) func() {
		if ok {
			return do
		}
		return nil
	}
	editing := d != nil && !d.ReadOnly
	onCell := func(do func(*state.Cell)) func() { return when(editing && d.Active != nil, func() { do(d.Active) }) }
	add := func(kind notebooks.Kind) func() { return when(editing, func() { p.add(d.Active, kind) }) }
	return []command{
		{"Run the cell", "Mod+Enter", true, onCell(a.Run)},
		{"Run the cell and move on", "Shift+Enter", true, onCell(func(c *state.Cell) { a.Run(c); a.Next(c) })},
		{"Run all cells", "", false, when(editing, a.RunAll)},
		{"Close, or cancel the run", "Esc", true, when(d != nil, p.escape)},
		{"Save", "Mod+S", true, when(editing, a.Save)},
		{"Commands", "Mod+K", true, p.opens(state.DialogCommands)},
		{"Undo", "Mod+Z", false, when(editing, a.Undo)},
		{"Redo", "Mod+Shift+Z", false, when(editing, a.Redo)},
		{"Add prose", "", false, add(notebooks.Prose)},
		{"Add an experiment", "", false, add(notebooks.Experiment)},
		{"Add a study", "", false, add(notebooks.Study)},
		{"Add a tuning", "", false, when(editing, func() { p.addTuning(d.Active) })},
		{"Move the cell up", "Alt+↑", false, onCell(func(c *state.Cell) { a.Move(c, -1) })},
		{"Move the cell down", "Alt+↓", false, onCell(func(c *state.Cell) { a.Move(c, 1) })},
		{"Duplicate the cell", "", false, onCell(a.Duplicate)},
		{"Delete the cell", "", false, onCell(a.Delete)},
		{"New notebook", "", false, when(editing, a.NewNotebook)},
		{"Open or import a notebook", "", false, when(editing, p.opens(state.DialogNotebooks))},
		{"Rename the notebook", "", false, when(editing, p.opens(state.DialogRename))},
		{"Download the notebook", "", false, when(d != nil, a.DownloadNotebook)},
		{"Delete the notebook", "", false, when(editing && d.Name != "" && !d.Shipped, p.opens(state.DialogDelete))},
		{"Share the notebook", "", false, when(editing, func() { a.Share(nil) })},
		{"Shared links", "", false, when(editing, p.opens(state.DialogLinks))},
		{"Served names", "", false, when(a.Info.Serves, p.opens(state.DialogServed))},
		{"Fork", "", false, when(d != nil && d.ReadOnly && !a.Offline, a.Fork)},
		{"Export as one HTML file", "", false, when(d != nil && d.ReadOnly && !a.Offline, a.Export)},
		{"Sign out", "", false, when(a.Info.HasToken, a.SignOut)},
		{"Switch the theme between light and dark", "", false, a.ToggleTheme},
		{"Help", "?", false, p.opens(state.DialogHelp)},
	}
}

// figureCommands work while the focus is in an experiment. They read r only when they are done.
func (r *results) figureCommands() []command {
	move := func(by int) func() {
		return func() {
			at := r.run.At()
			r.app.Select(r.cell, at.Lane, min(max(at.Position+by, 0), r.run.Positions()))
		}
	}
	return []command{
		{name: "Previous step", keys: "←", do: func() { r.run.Seek(r.run.At().Step - 1) }},
		{name: "Next step", keys: "→", do: func() { r.run.Seek(r.run.At().Step + 1) }},
		{name: "Play or pause", keys: "Space", do: func() { r.run.TogglePlay() }},
		{name: "Previous eviction", keys: ",", do: func() { r.run.SeekEviction(-1) }},
		{name: "Next eviction", keys: ".", do: func() { r.run.SeekEviction(1) }},
		{name: "Previous layer", keys: "[", do: func() { r.run.MoveLayer(-1) }},
		{name: "Next layer", keys: "]", do: func() { r.run.MoveLayer(1) }},
		{name: "Previous token", keys: "Shift+←", do: move(-1)},
		{name: "Next token", keys: "Shift+→", do: move(1)},
		{name: "Zoom in", keys: "+", do: func() { r.run.Zoom(0.5) }},
		{name: "Zoom out", keys: "-", do: func() { r.run.Zoom(2) }},
		{name: "Reset the zoom", keys: "0", do: func() { r.run.Unzoom() }},
	}
}

var keyNames = map[string]string{
	"ArrowLeft": "←", "ArrowRight": "→", "ArrowUp": "↑", "ArrowDown": "↓", "Escape": "Esc", " ": "Space", "=": "+",
}

func keyName(e *ui.Event) string {
	name, named := keyNames[e.Key]
	// Keyboards differ in which signs need Shift or Alt, so a sign counts alone.
	sign := len(e.Key) == 1 && e.Key != " " && strings.ToUpper(e.Key) == strings.ToLower(e.Key)
	if !named {
		name = strings.ToUpper(e.Key[:min(len(e.Key), 1)]) + e.Key[min(len(e.Key), 1):]
	}
	if e.Shift && !sign {
		name = "Shift+" + name
	}
	if e.Alt && !sign {
		name = "Alt+" + name
	}
	if e.Mod && (!sign || !e.Alt) {
		name = "Mod+" + name
	}
	return name
}

// obey does the command that a key stands for, if there is one.
func obey(commands []command, e *ui.Event) {
	name := keyName(e)
	i := slices.IndexFunc(commands, func(c command) bool { return c.keys == name && c.do != nil && (c.typing || !e.Typing) })
	e.Handled = i >= 0 && (name != "Space" || !e.Pressing)
	if e.Handled {
		commands[i].do()
	}
}

func (p *Page) key(e *ui.Event) {
	if p.app.Dialog == "" {
		obey(p.commands(), e)
	}
}

// escape closes the innermost thing that is open, and else cancels.
func (p *Page) escape() {
	switch c := p.app.Doc.Active; {
	case c == nil:
	case p.drawer() != nil:
		p.closeDrawer(c)
	case c.Kind == notebooks.Prose && c.Open:
		p.app.FinishProse(c)
	default:
		p.app.Cancel(c)
	}
}

func (p *Page) closeDrawer(c *state.Cell) {
	p.app.Select(c, 0, replay.None)
	p.browser.Focus(p.opener)
}
