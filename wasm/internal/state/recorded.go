package state

import (
	"slices"

	"kvlab/internal/recording"
	"kvlab/notebooks"
	"kvlab/server/protocol"
	"kvlab/wasm/internal/api"
	"kvlab/wasm/internal/replay"
)

// openOnRecording gives a cell that has no result the one that was shipped with its
// notebook. The tour is meant to be run, and keeps its recording for the download.
func (a *App) openOnRecording(c *Cell) {
	if a.Doc.Name != notebooks.Tour {
		a.showRecording(c, func(run *replay.Run) { run.Cursor = c.cursor })
	}
}

// showRecording shows the shipped run of a cell's settings, if there is one, and then calls shown.
func (a *App) showRecording(c *Cell, shown func(*replay.Run)) {
	asset := notebooks.Recordings[a.Doc.Name]
	if asset == "" || c.Run != nil || c.previewed {
		return
	}
	c.previewed = true
	a.Client.Bytes(api.To("GET assets/"+asset), func(data []byte, _ *protocol.Problem) {
		bundle, err := recording.ReadBundle(data)
		if err != nil {
			return // the cell can still be run
		}
		link := recordedLink(bundle.Link, c)
		if link == "" {
			return
		}
		var run *replay.Run
		run = replay.Open(api.Bundle{Bundle: bundle, Transport: a.host}, link, func(problem *protocol.Problem) {
			if problem == nil && c.Run == nil && len(run.Series) > 0 {
				c.Run, c.Recorded = run, true
				shown(run)
			}
		})
	})
}

// recordedLink finds the run of a recorded notebook whose cell means the same as c, or gives "".
func recordedLink(notebook protocol.Link, c *Cell) string {
	book, err := notebooks.Parse([]byte(notebook.Text))
	if err != nil {
		return ""
	}
	runnable := slices.DeleteFunc(book.Cells, func(cell notebooks.Cell) bool { return cell.Kind == notebooks.Prose })
	for i, cell := range runnable[:min(len(runnable), len(notebook.Cells))] {
		recorded := Cell{Cell: cell}
		recorded.parse()
		if recorded.digest == c.digest {
			return notebook.Cells[i]
		}
	}
	return ""
}
