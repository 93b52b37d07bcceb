package state

import (
	"cmp"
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

// fileName makes a title into a name that every file system takes.
func fileName(title string) string {
	const longest = 48
	words := strings.FieldsFunc(strings.ToLower(title), func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
	name := []rune(strings.Join(words, "-"))
	return cmp.Or(strings.TrimRight(string(name[:min(len(name), longest)]), "-"), "untitled")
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
	a.create("untitled", string(notebooks.New(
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
	a.create(fileName(stem), text)
}

func (a *App) create(name, text string) {
	a.leave(func() {
		call := api.To(protocol.RouteCreateNotebook).With(protocol.Notebook{Name: name, Text: text})
		api.JSON(a.Client, call, func(file protocol.Notebook, problem *protocol.Problem) {
			if a.fail(problem) {
				return
			}
			if path, _ := a.host.Address(); strings.HasPrefix(path, "e/") {
				a.host.Go(a.host.Root() + "#" + notebookFragment(file.Name))
			} else {
				a.OpenNotebook(file.Name)
			}
		})
	})
}

// Fork copies what a link shows into a notebook of the user's own.
func (a *App) Fork() {
	if a.allowed() {
		a.create(fileName(strings.TrimSuffix(a.Doc.Link.Name, ".md"))+"-fork", a.Doc.Text())
	}
}

// Rename gives the notebook's file a new name. A shipped notebook is copied to it.
func (a *App) Rename(name string) {
	a.leave(func() {
		d := a.Doc
		if d.Shipped || d.Name == "" {
			a.create(name, d.Text())
			return
		}
		call := api.To(protocol.RouteRenameNotebook, d.Name).With(protocol.Notebook{Name: name})
		api.JSON(a.Client, call, func(file protocol.Notebook, problem *protocol.Problem) {
			if !a.fail(problem) {
				d.Name, d.version, a.Dialog = file.Name, cmp.Or(file.Version, d.version), ""
				d.retitle()
				a.host.Remember("last", d.Name)
				a.rememberResults()
			}
		})
	})
}

// DeleteNotebook deletes the notebook's file, and shows the tour.
func (a *App) DeleteNotebook() {
	a.leave(func() {
		a.Client.Bytes(api.To(protocol.RouteDeleteNotebook, a.Doc.Name), func(_ []byte, problem *protocol.Problem) {
			if !a.fail(problem) {
				a.OpenNotebook(notebooks.Tour)
			}
		})
	})
}

// DownloadNotebook offers the notebook's Markdown.
func (a *App) DownloadNotebook() { a.host.Download(a.Doc.FileName()+".md", []byte(a.Doc.Text())) }
