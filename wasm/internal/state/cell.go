package state

import (
	"encoding/json"
	"errors"
	"hash/fnv"
	"slices"
	"strconv"
	"strings"
	"time"

	"kvlab/engine/experiment"
	"kvlab/notebooks"
	"kvlab/server/protocol"
	"kvlab/wasm/internal/api"
	"kvlab/wasm/internal/form"
	"kvlab/wasm/internal/replay"
)

const checkAfter = 400 * time.Millisecond

// Cell is a cell of the open notebook, with its results.
type Cell struct {
	notebooks.Cell
	// ID is that of the cell's element.
	ID string
	// Open shows the editor, and ShowYAML the text in place of the form.
	Open, ShowYAML bool
	// Form is nil if the text is not YAML. Spec is nil unless it is a sound experiment.
	Form *form.Form
	Spec *experiment.Spec
	// Check is what the server said of the text. Its Problem may also be the page's own finding.
	Check protocol.Check
	// Run is the result on show. Job is the latest run that was started, which
	// takes its place once it has something to show.
	Run, Job *replay.Run
	// Estimate is a dry run.
	Estimate *replay.Run
	// Recorded says that Run is a shipped recording, and not from this machine.
	Recorded bool
	// Loading is set while a stored result is fetched.
	Loading bool
	// Uploading names the file that is on its way to the server, and UploadProblem says why the last was refused.
	Uploading     string
	UploadProblem *protocol.Problem

	// digest stands for what the text means, and ranDigest for what Run came from.
	digest, ranDigest string
	// outdated says that the server does not take Run for the result of this study, whose files only it can read.
	outdated bool
	previews map[string]*protocol.Preview
	// cursor waits for a Run.
	cursor replay.Cursor
	// previewed is set once the notebook's recording was asked for.
	previewed bool
}

// FocusID is the id of the element where editing starts.
func (c *Cell) FocusID() string { return c.ID + "-text" }

// FaultID is the id of the field that the cell's problem is about.
func (c *Cell) FaultID() string { return c.ID + "-fault" }

// Stale reports whether the result on show came from another text, or from other files.
func (c *Cell) Stale() bool {
	return c.Run != nil && !c.Recorded && (c.ranDigest != c.digest || c.outdated)
}

// Running reports whether the cell waits for the server.
func (c *Cell) Running() bool { return c.Job != nil && c.Job.Running() }

// Link returns the link of the cell's result, if it has one that belongs to its text.
func (c *Cell) Link() string {
	if c.Run == nil || c.Recorded || c.Stale() {
		return ""
	}
	return c.Run.ID
}

func digest(text string) string {
	h := fnv.New64a()
	_, _ = h.Write([]byte(text)) // a hash takes all
	return strconv.FormatUint(h.Sum64(), 36)
}

// parse finds what can be known without the server. Comments and layout do not make a cell stale.
func (c *Cell) parse() {
	if c.Kind == notebooks.Prose {
		return
	}
	c.Form, _ = form.Parse(c.Source)
	before := c.digest
	c.Spec, c.digest = nil, digest(c.Source)
	if c.Kind == notebooks.Study {
		c.digest = digest(studyMeaning(c.Source))
		c.outdated = c.outdated && c.digest == before
	}
	alone := c.Cell
	alone.Line = 0
	err := alone.Err()
	if c.Kind == notebooks.Experiment {
		var spec experiment.Spec
		if spec, err = alone.Spec(); err == nil {
			meaning, _ := json.Marshal(spec) // it was decoded from JSON
			c.Spec, c.digest = &spec, digest(string(meaning))
		}
	}
	c.Check = protocol.Check{Model: c.Check.Model, Download: c.Check.Download}
	if in, ok := errors.AsType[*experiment.InputError](err); ok {
		c.Check.Problem = &protocol.Problem{Code: protocol.CodeInvalid, Line: in.Line, Message: strings.Replace(err.Error(), in.Error(), in.Message, 1)}
	}
}

func (a *App) setSource(c *Cell, source string) {
	if source == c.Source {
		return
	}
	c.Source = source
	c.dropEstimate()
	c.parse()
	if c.Job != nil && !c.Running() && c.Job != c.Run {
		c.Job = nil // its failure was about the old text
	}
	a.host.After(checkAfter, func() {
		if c.Source == source {
			a.check(c)
		}
	})
}

// check asks the server what is wrong with a cell, and whether it has run it before.
func (a *App) check(c *Cell) {
	d, source := a.Doc, c.Source
	if c.Kind == notebooks.Prose || d == nil || d.ReadOnly {
		return
	}
	if c.Check.Problem != nil {
		a.recallResult(c)
		return
	}
	a.readPreviews(c)
	job, wasRunning := c.Job, c.Running()
	call := api.To(protocol.RouteCheck, string(c.Kind)).With([]byte(source + "\n"))
	api.JSON(a.Client, call, func(check protocol.Check, problem *protocol.Problem) {
		if problem != nil || a.Doc != d || c.Source != source {
			return
		}
		if c.Kind == notebooks.Study && (c.Job != job || wasRunning) {
			return // the answer is from before that run's end, after which it is asked again
		}
		c.outdated = c.Kind == notebooks.Study && c.Run != nil && c.Run.ID != check.Experiment
		switch c.Check = check; {
		case c.Running() || c.Run != nil && !c.Stale():
		case check.Experiment == "":
			a.recallResult(c)
			a.openOnRecording(c)
		case check.State == protocol.StateRunning && job != nil && job.ID == check.Experiment: // it was followed to its failure
		case check.State == protocol.StateRunning:
			a.start(c, protocol.Request{Type: protocol.TypeFollow, Experiment: check.Experiment})
		default:
			a.openStored(c, check.Experiment, c.digest)
		}
	})
}

func (a *App) openStored(c *Cell, link, ranDigest string) {
	job := c.Job
	c.Loading = true
	var run *replay.Run
	run = replay.Open(a.source, link, func(problem *protocol.Problem) {
		c.Loading = false
		if problem == nil && c.Job == job {
			c.Job = nil
			c.adopt(run, ranDigest)
			c.outdated = c.Kind == notebooks.Study && link != c.Check.Experiment
		}
	})
}

// openShared shows a link's run, whose own spec is the cell's text if it has none.
func (a *App) openShared(c *Cell, link string) {
	c.Loading = true
	var run *replay.Run
	run = replay.Open(a.source, link, func(*protocol.Problem) {
		if c.Source == "" && run.Spec != nil {
			c.Spec, c.Check = run.Spec, protocol.Check{}
		} else if c.Source == "" {
			c.Source = strings.TrimRight(run.Study, "\n")
			c.parse()
		}
		c.Loading, c.Job = false, run
		c.adopt(run, c.digest)
	})
}

// spell gives a link's cell its text, which is slow for a long prompt and seldom wanted.
func (c *Cell) spell() {
	if c.Source == "" && c.Spec != nil {
		c.Source = encode(*c.Spec)
	}
}

// ToggleSettings opens or closes the editor.
func (c *Cell) ToggleSettings() {
	c.spell()
	c.Open = !c.Open
}

func encode(spec experiment.Spec) string {
	text, _ := experiment.Encode(spec) // it was decoded from JSON
	return strings.TrimRight(string(text), "\n")
}

func (c *Cell) adopt(run *replay.Run, ranDigest string) {
	if c.Run != nil {
		c.Run.Leave()
	}
	run.Cursor, c.cursor = c.cursor, replay.NewCursor()
	c.Run, c.ranDigest, c.Recorded, c.outdated = run, ranDigest, false, false
}

func (c *Cell) leave() {
	c.dropEstimate()
	for _, run := range []*replay.Run{c.Run, c.Job} {
		if run != nil {
			run.Leave()
		}
	}
}

// result is what the browser remembers of a cell, so that a stale or cancelled run
// also comes back after a reload. The server finds only whole runs of the same spec.
type result struct{ Text, Link, Digest string }

func (a *App) rememberResults() {
	var results []result
	for _, c := range a.Doc.Runnable() {
		if c.Run != nil && !c.Recorded {
			results = append(results, result{digest(c.Source), c.Run.ID, c.ranDigest})
		}
	}
	if data, err := json.Marshal(results); err == nil && a.Doc.Name != "" {
		a.host.Remember("results.1."+a.Doc.Name, string(data))
	}
}

func (a *App) recallResult(c *Cell) {
	var results []result
	if c.Run != nil || c.Job != nil || json.Unmarshal([]byte(a.host.Recall("results.1."+a.Doc.Name)), &results) != nil {
		return
	}
	if i := slices.IndexFunc(results, func(r result) bool { return r.Text == digest(c.Source) }); i >= 0 {
		a.openStored(c, results[i].Link, results[i].Digest)
	}
}
