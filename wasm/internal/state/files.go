package state

import (
	"cmp"
	"encoding/json"
	"net/url"
	"strings"
	"unicode"

	"kvlab/internal/textfile"
	"kvlab/notebooks"
	"kvlab/server/protocol"
	"kvlab/wasm/internal/api"
	"kvlab/wasm/internal/form"
)

// ExampleExperiment is the text of a new experiment cell.
const ExampleExperiment = `prompt: Explain in three sentences why the sky is blue, and then why sunsets are red.
max_tokens: 64
budget: 32
shadow: true
policies: [full, streaming, h2o]`

// ExampleStudy is the text of a new study cell.
const ExampleStudy = `tasks:
  - {kind: needle, items: 20, length: 256}
policies: [streaming, snapkv]
budgets: [50%, 25%]`

const untitled = "untitled"

// fileName makes a title into a name that every file system takes.
func fileName(title string) string {
	const longest = 48
	words := strings.FieldsFunc(strings.ToLower(title), func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
	name := []rune(strings.Join(words, "-"))
	return cmp.Or(strings.TrimRight(string(name[:min(len(name), longest)]), "-"), untitled)
}

// importedName keeps a file's name, so that links to it work. Only what a notebook's name cannot hold is replaced.
func importedName(stem string) string {
	name := strings.Map(func(r rune) rune {
		if unicode.IsControl(r) || strings.ContainsRune(`/\:*?"<>|`, r) {
			return '-'
		}
		return r
	}, stem)
	return cmp.Or(strings.TrimLeft(name, ". "), untitled)
}

// FileName is the notebook's name without ".md", as a start for the names of downloads.
func (d *Doc) FileName() string { return cmp.Or(strings.TrimSuffix(d.Name, ".md"), fileName(d.Title)) }

func notebookFragment(name string) string { return url.Values{"notebook": {name}}.Encode() }

// OpenNotebook saves the open notebook and shows another.
func (a *App) OpenNotebook(name string) {
	a.leave(func() {
		a.Dialog = ""
		a.host.SetFragment(notebookFragment(name), true)
		a.load(name, false)
	})
}

// NewNotebook makes a notebook with an example that is ready to run.
func (a *App) NewNotebook() {
	a.create(untitled, string(notebooks.New(
		notebooks.Cell{Kind: notebooks.Prose, Source: "# Untitled"},
		notebooks.Cell{Kind: notebooks.Experiment, Source: ExampleExperiment},
	).Bytes()))
}

// Import makes a notebook of a file from the user's machine. YAML or JSON becomes its one experiment or study.
func (a *App) Import(name, text string) {
	if name == "" {
		a.fail(protocol.Problemf(protocol.CodeInvalid, "the browser could not read that file; choose it again"))
		return
	}
	if _, err := notebooks.Parse([]byte(text)); err != nil {
		a.fail(protocol.Problemf(protocol.CodeInvalid, "%s: %v", name, err))
		return
	}
	stem, extension := name, ""
	if dot := strings.LastIndexByte(name, '.'); dot > 0 {
		stem, extension = name[:dot], strings.ToLower(name[dot:])
	}
	if extension == ".yaml" || extension == ".yml" || extension == ".json" {
		source := strings.TrimRight(textfile.Decode(text), "\r\n")
		cell := notebooks.Cell{Kind: notebooks.Experiment, Source: source}
		if f, err := form.Parse(source); err == nil && f.Has("tasks") {
			cell.Kind = notebooks.Study
		}
		text = string(notebooks.New(cell).Bytes())
	}
	a.create(importedName(stem), text)
}

func (a *App) create(name, text string) {
	a.leave(func() {
		done, first := a.begin("create")
		if !first {
			return
		}
		call := api.To(protocol.RouteCreateNotebook).With(protocol.Notebook{Name: name, Text: text})
		api.JSON(a.Client, call, func(file protocol.Notebook, problem *protocol.Problem) {
			done()
			if a.fail(problem) {
				return
			}
			if wanted := strings.TrimSuffix(name, ".md") + ".md"; file.Name != wanted && name != untitled {
				a.Notify("There is a notebook " + wanted + " already, so this one is " + file.Name + ".")
			}
			if a.OnLink() {
				a.host.Go(a.host.Root() + "#" + notebookFragment(file.Name))
			} else {
				a.OpenNotebook(file.Name)
			}
		})
	})
}

// Fork copies what a link shows into a notebook of the user's own.
func (a *App) Fork() {
	a.whenSignedIn(func() { a.create(fileName(strings.TrimSuffix(a.Doc.Link.Name, ".md"))+"-fork", a.Doc.Text()) })
}

// changeFile sends a call about the open notebook's file, which the server refuses if
// that is not the version on the page. Nothing is saved meanwhile.
func (a *App) changeFile(call api.Call, done func(answer []byte)) {
	d := a.Doc
	if d.writing {
		return
	}
	d.writing = true
	a.Client.Bytes(call, func(answer []byte, problem *protocol.Problem) {
		d.writing = false
		if a.fail(problem) {
			a.Refresh()
		} else {
			done(answer)
			a.tellOtherTabs(call.Route + " " + d.Name + " " + d.version)
		}
		if d.Unsaved {
			a.Save()
		}
	})
}

// Rename gives the notebook's file a new name. A shipped notebook is copied to it.
func (a *App) Rename(name string) {
	a.leave(func() {
		d := a.Doc
		if d.Shipped || d.Name == "" {
			a.create(name, d.Text())
			return
		}
		a.changeFile(api.To(protocol.RouteRenameNotebook, d.Name).With(protocol.Notebook{Name: name, Version: d.version}), func(answer []byte) {
			var file protocol.Notebook
			if a.fail(api.Damaged(json.Unmarshal(answer, &file))) {
				return
			}
			d.Name, a.Dialog = file.Name, ""
			d.retitle()
			a.host.Remember("last", d.Name)
			a.rememberResults()
		})
	})
}

// DeleteNotebook deletes the notebook's file, and shows the tour.
func (a *App) DeleteNotebook() {
	a.leave(func() {
		d := a.Doc
		a.changeFile(api.To(protocol.RouteDeleteNotebook, d.Name).Where("version", d.version), func([]byte) {
			d.Conflict = &protocol.Notebook{}
			a.OpenNotebook(notebooks.Tour)
		})
	})
}

// DownloadNotebook offers the notebook's Markdown, with any change that was made elsewhere.
func (a *App) DownloadNotebook() {
	d := a.Doc
	a.refresh(func() { a.host.Download(d.FileName()+".md", []byte(d.Text())) })
}

// NotebookURL returns the address of a notebook that the open one links to, or "" if its reader cannot open that.
func (a *App) NotebookURL(name string) string {
	if !a.CanRun() {
		return ""
	}
	return a.host.Root() + "#" + notebookFragment(name)
}
