package state

import (
	"encoding/json"
	"slices"
	"strconv"

	"kvlab/engine/experiment"
	"kvlab/notebooks"
	"kvlab/server/protocol"
	"kvlab/wasm/internal/api"
	"kvlab/wasm/internal/form"
	"kvlab/wasm/internal/look"
)

// ExampleTuning is the text of a new tuning cell.
const ExampleTuning = `tasks:
  - {kind: needle, items: 120, length: 256, question: seen}
budget: 40%
policies:
  - {name: h2o, recent: [4, 32]}
tune: {candidates: 8, items: 9}`

// IsTuning reports whether the cell is a study with the key tune.
func (c *Cell) IsTuning() bool {
	return c.Kind == notebooks.Study && c.Form != nil && c.Form.Has(form.Tune)
}

// FilesChanged reports whether the result on show is stale though the text is the same.
func (c *Cell) FilesChanged() bool { return c.Stale() && c.ranDigest == c.digest }

// studyMeaning is a study's text without its comments and layout.
func studyMeaning(source string) string {
	var values map[string]any
	if experiment.Decode([]byte(source+"\n"), &values) != nil {
		return source
	}
	meaning, _ := json.Marshal(values) // it was decoded from JSON
	return string(meaning)
}

// checkStudies asks again about each study, as its files may have changed.
func (a *App) checkStudies() {
	if a.Doc == nil {
		return
	}
	for _, c := range a.Doc.Cells {
		if c.Kind == notebooks.Study {
			a.checkAgain(c)
		}
	}
}

// checkAgain first forgets the server's objection, which may have been to a file that is there by now.
func (a *App) checkAgain(c *Cell) {
	if c.Check.Problem != nil {
		c.parse()
	}
	a.check(c)
}

func previewKey(i int, task form.Task) string { return strconv.Itoa(i) + " " + task.Text("file") }

// Preview returns the start of a task's file, or nil while it is being read.
func (c *Cell) Preview(i int, task form.Task) *protocol.Preview {
	return c.previews[previewKey(i, task)]
}

func (a *App) readPreviews(c *Cell) {
	if c.Kind != notebooks.Study || c.Form == nil {
		return
	}
	if c.previews == nil {
		c.previews = map[string]*protocol.Preview{}
	}
	source := c.Source
	for i, task := range c.Form.Tasks() {
		if task.Text("file") == "" {
			continue
		}
		api.JSON(a.Client, api.To(protocol.RoutePreview).With([]byte(task.YAML()+"\n")), func(preview protocol.Preview, problem *protocol.Problem) {
			if problem != nil {
				preview.Problem = problem
			}
			if c.Source == source {
				c.previews[previewKey(i, task)] = &preview
			}
		})
	}
}

// Upload sends a task file to the server, and makes it a task of a study.
func (a *App) Upload(c *Cell, name, content string) {
	switch {
	case c.Uploading != "":
		return
	case name == "":
		c.UploadProblem = protocol.Problemf(protocol.CodeInvalid, "the browser could not read that file; choose it again")
		return
	case len(content) > protocol.MaxUploadBytes:
		c.UploadProblem = protocol.Problemf(protocol.CodeTooLarge, "%s is larger than the %s that an upload may be; upload fewer rows, or serve its folder with --allow-folder",
			name, look.Bytes(protocol.MaxUploadBytes))
		return
	}
	d := a.Doc
	c.Uploading, c.UploadProblem = name, nil
	api.JSON(a.Client, api.To(protocol.RouteUpload, name).With([]byte(content)), func(upload protocol.Upload, problem *protocol.Problem) {
		c.Uploading, c.UploadProblem = "", problem
		if problem != nil || a.Doc != d {
			return
		}
		if upload.Name != name {
			a.Notify("Another file is named " + name + ", so this one is " + upload.Name + ".")
		}
		a.UseFile(c, upload.Path)
	})
}

// UseFile adds a file to a study's tasks. It takes the place of a new cell's example.
func (a *App) UseFile(c *Cell, path string) {
	if a.Dialog == DialogUploads {
		a.Open("")
	}
	if c.Form == nil {
		return
	}
	if slices.ContainsFunc(c.Form.Tasks(), func(task form.Task) bool { return task.Text("file") == path }) {
		a.checkStudies()
		return
	}
	changes := []func(*form.Form) string{func(f *form.Form) string { return f.AddTask("file", path) }}
	for _, source := range []string{ExampleStudy, ExampleTuning} {
		if example, _ := form.Parse(source); example.Text(form.Tasks) == c.Form.Text(form.Tasks) {
			changes = append(changes, func(f *form.Form) string { return f.RemoveTask(0) })
		}
	}
	a.Edit(c, c.Form.Then(changes...))
}

func (a *App) readUploads() {
	api.JSON(a.Client, api.To(protocol.RouteUploads), func(list []protocol.Upload, problem *protocol.Problem) {
		if !a.fail(problem) {
			a.Uploads = list
		}
	})
}

// DeleteUpload deletes an uploaded file from the server.
func (a *App) DeleteUpload(name string) {
	a.Client.Bytes(api.To(protocol.RouteDeleteUpload, name), func(_ []byte, problem *protocol.Problem) {
		a.fail(problem)
		a.readUploads()
		a.checkStudies()
	})
}
