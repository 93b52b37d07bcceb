package view

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"kvlab/server/protocol"
	"kvlab/wasm/internal/state"
	"kvlab/wasm/internal/ui"
)

// opens returns the action that opens a dialog afresh.
func (p *Page) opens(d state.Dialog) func() {
	return func() {
		p.entry, p.choice = "", 0
		if d == state.DialogRename {
			p.entry = p.app.Doc.FileName()
		}
		p.app.Open(d)
	}
}

func (p *Page) pasteInto(c *state.Cell) {
	p.editing = c
	p.opens(state.DialogPaste)()
}

func (p *Page) dialog() *ui.Node {
	a := p.app
	var title string
	var body ui.Part
	switch a.Dialog {
	case state.DialogNotebooks:
		title, body = "Notebooks", p.notebookList()
	case state.DialogRename:
		title, body = "Rename the notebook", p.entryForm("File name", "Rename", a.Rename)
	case state.DialogDelete:
		title, body = "Delete the notebook", ui.Group{
			el("p", textf("This deletes the file %s, and cannot be undone. Its runs and links stay.", a.Doc.Name)),
			el("div.actions", primary("Delete", a.DeleteNotebook), button("Keep it", p.opens(""), attr("autofocus", ""))),
		}
	case state.DialogShare:
		title, body = p.share()
	case state.DialogLinks:
		title, body = "Shared links", p.linkList()
	case state.DialogPaste:
		title, body = "Paste a chat", p.pasteForm()
	case state.DialogModels:
		title, body = "Choose a model", p.modelPicker()
	case state.DialogUploads:
		title, body = "Uploaded files", p.uploadList()
	case state.DialogServed:
		title, body = "Served names", p.servedList()
	case state.DialogCommands:
		title, body = "Commands", p.palette()
	case state.DialogHelp:
		title, body = "Help", p.help()
	case state.DialogToken:
		title, body = "This server needs its token", p.tokenForm()
	default:
		return nil
	}
	return el("dialog", ui.Key(a.Dialog), attr(ui.Modal, ""), attr("aria-labelledby", "dialog-title"),
		ui.On("close", func(*ui.Event) { a.Open("") }),
		el("div.heading", el("h2", attr("id", "dialog-title"), text(title)), quiet("Close", p.opens(""))),
		ui.If(a.Dialog != state.DialogToken, problemNotice(a.DialogProblem)), body)
}

func (p *Page) entryForm(label, verb string, submit func(string)) *ui.Node {
	return el("form.actions",
		ui.On("submit", func(e *ui.Event) {
			e.Handled = true
			submit(strings.TrimSpace(p.entry))
		}),
		field(label, el("input", attr("type", "text"), attr("autofocus", ""), attr("required", ""), attr(ui.Value, p.entry),
			ui.On("input", func(e *ui.Event) { p.entry = e.Value })), ui.Class("grow")),
		el("button.button.primary", text(verb)))
}

func (p *Page) tokenForm() ui.Part {
	return ui.Group{
		el("p", text("Whoever started kvlab serve has the token. You need it to run and to edit, and not to read a shared link.")),
		problemNotice(p.app.DialogProblem),
		el("form.actions",
			ui.On("submit", func(e *ui.Event) {
				e.Handled = true
				p.app.SignIn(strings.TrimSpace(p.token))
			}),
			field("Token", el("input", attr("type", "password"), attr("autofocus", ""), attr("required", ""),
				ui.On("input", func(e *ui.Event) { p.token = e.Value })), ui.Class("grow")),
			el("button.button.primary", text("Sign in"))),
	}
}

func (p *Page) notebookList() ui.Part {
	a, d := p.app, p.app.Doc
	list := func(title string, shipped bool) ui.Part {
		var items ui.Group
		for _, n := range a.Notebooks {
			if n.Shipped == shipped {
				items = append(items, el("li", el("button.row", attr("type", "button"), ui.OnClick(func() { a.OpenNotebook(n.Name) }),
					ui.If(d != nil && d.Name == n.Name, attr("aria-current", "true")),
					el("span", text(cmp.Or(n.Title, n.Name))), el("span.note", text(n.Name)))))
			}
		}
		return ui.If(len(items) > 0, el("h3", text(title)), el("ul.rows", items))
	}
	return ui.Group{
		el("div.actions", primary("New notebook", a.NewNotebook, attr("autofocus", "")),
			el("label.button", text("Import…"), el("input.unseen", attr("type", "file"), attr("accept", ".md,.markdown,.txt,.yaml,.yml,.json"),
				ui.On(ui.Upload, func(e *ui.Event) { a.Import(e.Name, e.Value) }))),
			ui.If(d != nil, button("Rename", p.opens(state.DialogRename)), button("Download", a.DownloadNotebook)),
			ui.If(d != nil && d.Name != "" && !d.Shipped, button("Delete", p.opens(state.DialogDelete)))),
		list("Yours", false), list("Shipped with kvlab", true),
	}
}

func (p *Page) linkList() ui.Part {
	var items ui.Group
	for _, link := range p.app.Links {
		items = append(items, el("li.row", ui.Key(link.ID),
			el("a", attr("href", p.app.LinkURL(link.ID)), attr("target", "_blank"), text(cmp.Or(link.Name, link.Kind))),
			el("span.note", text(link.Created.Format("2006-01-02"))), quiet("Revoke", func() { p.app.Revoke(link.ID) })))
	}
	if len(items) == 0 {
		return note("Nothing has been shared from this server.")
	}
	return el("ul.rows", items)
}

func (p *Page) share() (title string, body ui.Part) {
	a, s := p.app, p.app.Sharing
	title, includes := "Share the notebook", "all of the notebook's prose and settings, every prompt, and the outputs and figures of each result. "+
		"Stale results and later edits are left out."
	if s.Cell != nil {
		title, includes = "Share this "+string(s.Cell.Kind), "this cell's settings, its whole prompt, and all that the model wrote. "+
			"The rest of the notebook is left out."
		if s.Cell.Kind == protocol.KindStudy {
			includes = "this study's settings and its report, with the prompts and outputs of the items that got worse."
		}
	}
	body = note("Run the cell first to share its results.")
	if s.Cell == nil || s.Cell.Link() != "" {
		body = ui.Group{
			el("p", text("The link and the file include "+includes)),
			ui.If(a.Info.Loopback, notice("warning", "This server listens only on this machine, so other people cannot open its links. Send them the file.")),
			el("h3", text("One HTML file")), note("It stays interactive offline, with no server."),
			el("div.actions", button(map[bool]string{false: "Export", true: "Exporting…"}[s.Exporting], a.Export, ui.If(a.Info.Loopback, ui.Class("primary")))),
			el("h3", text("A link")), note("It opens read-only, at the step, head and token on show. Anyone who has it can read, and not run."),
			p.sharedLinks(),
		}
	}
	return title, ui.Group{body, ui.If(s.SpecURL != "", el("h3", text("A link that carries the experiment")),
		note("It holds the cell's text, prompt included, and no results. The part after # works on any kvlab, and starts nothing unasked."),
		p.address("spec-url", "Link with the experiment", s.SpecURL))}
}

// sharedLinks lists the links to what is being shared, the newest first.
func (p *Page) sharedLinks() ui.Part {
	a := p.app
	var rows ui.Group
	for i, link := range a.Links {
		id, made := "share-url", link.Created.Local().Format("2006-01-02 15:04")
		if i > 0 {
			id += "-" + link.ID
		}
		rows = append(rows, el("div", ui.Key(link.ID), note("Made on %s", made),
			p.address(id, "Link made on "+made, a.SharedURL(link.ID), button("Revoke", func() { a.Revoke(link.ID) }))))
	}
	label := "Create link"
	if len(rows) > 0 {
		label = "Create another link"
	}
	return ui.Group{rows, el("div.actions", ui.Key("create"), button(label, a.MakeLink, ui.If(!a.Info.Loopback && len(rows) == 0, ui.Class("primary"))))}
}

func (p *Page) address(id, label, url string, more ...ui.Part) *ui.Node {
	return el("div.actions.address",
		el("input.grow", attr("id", id), attr("type", "text"), attr("readonly", ""), labelled(label), attr(ui.Value, url)),
		button("Copy", func() { p.app.Copy("link", url) }), ui.Group(more))
}

// matching lists the commands that have every word typed in the palette.
func (p *Page) matching() []command {
	return slices.DeleteFunc(p.commands(), func(c command) bool {
		return c.do == nil || c.keys == "Mod+K" || slices.ContainsFunc(strings.Fields(strings.ToLower(p.entry)),
			func(word string) bool { return !strings.Contains(strings.ToLower(c.name), word) })
	})
}

func (p *Page) palette() ui.Part {
	found := p.matching()
	id := func(i int) string { return "command-" + strconv.Itoa(i) }
	run := func(c command) {
		p.app.Open("")
		c.do()
	}
	var items ui.Group
	for i, c := range found {
		items = append(items, el("li.row", attr("id", id(i)), role("option"), attr("aria-selected", strconv.FormatBool(i == p.choice)),
			ui.If(i == p.choice, attr(ui.InView, "")), ui.OnClick(func() { run(c) }), el("span", text(c.name)), ui.If(c.keys != "", el("kbd", text(c.keys)))))
	}
	keys := ui.On("keydown", func(e *ui.Event) {
		found := p.matching() // Typing can be ahead of the list on the screen.
		move, moves := map[string]int{"ArrowDown": 1, "ArrowUp": len(found) - 1}[e.Key]
		e.Handled = p.choice < len(found) && (moves || e.Key == "Enter")
		if e.Handled && moves {
			p.choice = (p.choice + move) % len(found)
		} else if e.Handled {
			run(found[p.choice])
		}
	})
	return ui.Group{
		input(p.entry, "Type a command", func(s string) { p.entry, p.choice = s, 0 }, keys, attr("autofocus", ""), labelled("Command"),
			role("combobox"), attr("aria-expanded", "true"), attr("aria-controls", "commands"), ui.If(len(found) > 0, attr("aria-activedescendant", id(p.choice)))),
		el("ul.rows.commands", attr("id", "commands"), role("listbox"), labelled("Commands"), items),
		ui.If(len(found) == 0, note("No command has these words.")),
	}
}

func (p *Page) help() ui.Part {
	keys := func(title string, commands []command) ui.Part {
		var items ui.Group
		for _, c := range commands {
			items = append(items, ui.If(c.keys != "", el("li.row", el("span", text(c.name)), el("kbd", text(c.keys)))))
		}
		return el("div", el("h3", text(title)), el("ul.rows", items))
	}
	return ui.Group{
		el("p", text(cacheWords+" "+budgetWords+" "+klWords)),
		el("div.pair", keys("Anywhere", p.commands()), keys("In an experiment", new(results).figureCommands())),
		note("Mod is Ctrl, or ⌘ on a Mac. Enter in a text selects a token. In a chart or a map, click to go to a step, and drag to zoom."),
	}
}
