// Package view builds the page from the state, as a ui tree. It keeps only what matters to
// nobody but the eye: sizes, scroll offsets, the pointer, and layouts of text.
package view

import (
	"slices"
	"strings"

	"kvlab/notebooks"
	"kvlab/server/protocol"
	"kvlab/wasm/internal/state"
	"kvlab/wasm/internal/ui"
)

// Browser is what views need of the browser beside the tree: to save figures, and to direct the eye.
type Browser interface {
	ChartSVG(options []byte, width, height int) string
	// PNG passes nil if it fails.
	PNG(svg string, done func([]byte))
	Download(name string, data []byte)
	Focus(id string)
	Reveal(id string)
}

// Page builds the whole page.
type Page struct {
	app     *state.App
	browser Browser
	results map[*state.Cell]*results
	// letter is the width of 100 columns of tokens, in pixels.
	letter int
	// entry is what has been typed in the open dialog, and choice the command that it points at.
	entry  string
	choice int
	// token is kept apart from entry, as its dialog may interrupt another.
	token string
	// editing is the cell that the open dialog puts a chat, a model or a file into.
	editing *state.Cell
	// opener is where the focus returns when the drawer closes.
	opener string
}

// New returns the page of an App.
func New(app *state.App, browser Browser) *Page {
	return &Page{app: app, browser: browser, results: map[*state.Cell]*results{}}
}

// Build returns the page as it should be now.
func (p *Page) Build() *ui.Node {
	a := p.app
	a.Sync()
	for c := range p.results {
		if a.Doc == nil || !slices.Contains(a.Doc.Cells, c) {
			delete(p.results, c)
		}
	}
	drawer := p.drawer()
	return el("div", ui.If(drawer != nil, ui.Class("with-drawer")),
		ui.On("keydown", p.key), ui.On("hashchange", func(*ui.Event) { a.Route() }),
		ui.On("focus", func(*ui.Event) { a.Refresh() }), ui.On("storage", func(*ui.Event) { a.Refresh() }),
		ui.On("beforeunload", func(e *ui.Event) {
			e.Handled = a.Doc != nil && a.Doc.Unsaved
			if e.Handled {
				a.Save()
			}
		}),
		p.topBar(), el("main", p.content()), drawer, p.dialog(), p.toast(),
		el("div.ruler", ui.On(ui.Resize, func(e *ui.Event) { p.letter = e.Width })))
}

func (p *Page) topBar() *ui.Node {
	a, d := p.app, p.app.Doc
	bar := ui.Group{el("span.brand", text("kvlab"))}
	if d != nil && d.ReadOnly {
		bar = append(bar, el("span.file", text("Read-only")), el("span.grow"),
			ui.If(!a.Offline, button("Fork", a.Fork), button("Export", a.Export, optional)),
			button("Download", a.DownloadNotebook, optional))
	} else if d != nil {
		bar = append(bar, button("Notebooks", p.opens(state.DialogNotebooks)), el("span.file.optional", text(d.Name)),
			el("span.saved", role("status"), text(p.saveWords())), el("span.grow"),
			button("Undo", a.Undo, optional, repeatable, disabled(!d.CanUndo())),
			button("Redo", a.Redo, optional, repeatable, disabled(!d.CanRedo())), button("Run all", a.RunAll, optional),
			button("Share", func() { a.Share(nil) }))
	} else {
		bar = append(bar, el("span.grow"))
	}
	return el("header.bar", bar, ui.If(a.Info.Serves, button("Served", p.opens(state.DialogServed), optional)),
		ui.If(d != nil, button("Commands", p.opens(state.DialogCommands))),
		button("Theme", a.ToggleTheme, optional), button("Help", p.opens(state.DialogHelp), optional),
		ui.If(a.Info.HasToken, button("Sign out", a.SignOut, optional)))
}

func (p *Page) saveWords() string {
	switch d := p.app.Doc; {
	case d.Conflict != nil || d.SaveProblem != nil || d.FromLink() || d.Unsaved && p.app.Client.Locked:
		return "Not saved"
	case d.Unsaved:
		return "Saving…"
	case d.Shipped:
		return ""
	}
	return "Saved"
}

func (p *Page) content() ui.Part {
	a, d := p.app, p.app.Doc
	if d == nil {
		return p.noDoc()
	}
	parts := ui.Group{el("div.banners", p.banners()), ui.If(!d.HasHeading(), el("div.prose", el("h1", text(d.Title))))}
	number := map[notebooks.Kind]int{}
	for _, c := range d.Cells {
		number[c.Kind]++
		parts = append(parts, p.cell(c, number[c.Kind]))
	}
	if len(d.Cells) == 0 && !d.ReadOnly {
		parts = append(parts, el("div.prose.empty", el("p", text("This notebook is empty. Start with an example that compares three policies.")),
			primary("Run an example", func() { a.Run(a.Add(0, notebooks.Experiment, state.ExampleExperiment)) }), p.adders(nil)))
	}
	return parts
}

func (p *Page) noDoc() ui.Part {
	a := p.app
	switch {
	case a.Problem == nil && a.Client.Locked:
		return el("div.prose", el("h1", text("This server needs its token")), primary("Sign in", a.AskToken))
	case a.Problem == nil:
		return el("div.prose", el("h1", text("kvlab")), el("p", role("status"), text("Opening the notebook…")))
	case a.Problem.Code == protocol.CodeUnauthorized:
		return el("div.prose", el("h1", text("This server needs its token")), p.tokenForm())
	case a.Problem.Code == protocol.CodeNotFound && a.OnLink():
		return el("div.prose", el("h1", text("This link no longer works")),
			el("p", text("It has been revoked, its run has been deleted, or part of its address is missing. Ask whoever sent it for a new one.")),
			ui.If(a.CanRun(), el("p", el("a", attr("href", a.Home()), text("Open your notebooks")))))
	}
	return el("div.prose", el("h1", text("This cannot be opened")), problemNotice(a.Problem),
		ui.If(!a.Offline, el("div.actions", primary("Try again", a.Connect),
			ui.If(a.CanRun(), button("Choose a notebook", p.opens(state.DialogNotebooks))))))
}

func (p *Page) banners() ui.Part {
	a, d := p.app, p.app.Doc
	parts := ui.Group{p.fallbackBanners()}
	if a.Client.Locked {
		parts = append(parts, notice("warning locked", "The server wants its token again. Your edits are kept, and all goes on once you sign in.", button("Sign in", a.AskToken)))
	}
	if a.Client.Lost {
		parts = append(parts, notice("warning lost", "The connection to the server is lost. Runs go on there, and resume here when it is back."))
	}
	if d.SaveProblem != nil {
		parts = append(parts, notice("error", "Not saved: "+d.SaveProblem.Message+". Saving will be tried again.",
			button("Download a copy", a.DownloadNotebook)))
	}
	if d.Conflict != nil && d.Conflict.Version == "" {
		parts = append(parts, notice("error conflict", "This notebook was deleted or renamed elsewhere, so what this page shows is not saved.",
			button("Save mine as a new file", a.KeepBoth)))
	} else if d.Conflict != nil {
		parts = append(parts, notice("error conflict", "This notebook was changed on disk or in another tab, so your changes are not saved.",
			button("Save mine as a new file", a.KeepBoth), button("Load theirs", a.TakeTheirs), button("Overwrite theirs", a.KeepMine)))
	}
	if d.FromLink() {
		parts = append(parts, notice("", "This experiment came in the link. Nothing is run or downloaded until you press Run.",
			button("Save as a notebook", a.Save)))
	}
	return parts
}

func (p *Page) toast() *ui.Node {
	region := el("div.toasts", role("status"))
	if n := p.app.Notice; n != nil {
		region.Children = []*ui.Node{el("div.toast", text(sentence(n.Text)), ui.If(n.Undo != nil, button("Undo", n.Undo)))}
	}
	return region
}

// sentence gives one of the server's messages a capital and a full stop. A message that
// starts with a key or a name, such as max_tokens, keeps its spelling.
func sentence(message string) string {
	first, _, _ := strings.Cut(message, " ")
	if slices.Contains([]string{"the", "this", "that", "a", "an", "there", "unknown", "not", "no", "more", "something", "on"}, first) {
		message = strings.ToUpper(message[:1]) + message[1:]
	}
	if message == "" || strings.ContainsAny(message[len(message)-1:], ".?!^\n") {
		return message
	}
	return message + "."
}
