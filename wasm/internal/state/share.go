package state

import (
	"net/url"
	"slices"
	"strings"

	"kvlab/notebooks"
	"kvlab/server/protocol"
	"kvlab/wasm/internal/api"
)

// Sharing is the state of the share dialog. The links that exist are in App.Links.
type Sharing struct {
	// Cell is what is shared, or nil for the whole notebook.
	Cell *Cell
	// SpecURL carries an experiment's text itself.
	SpecURL   string
	Exporting bool
}

// Share opens the share dialog for a cell, or for the notebook if it is nil.
func (a *App) Share(c *Cell) {
	a.Sharing, a.Links = Sharing{Cell: c}, nil
	if c != nil && c.Kind == notebooks.Experiment {
		a.Sharing.SpecURL = a.host.Root() + "#spec=" + PackSpec(c.Source)
	}
	a.Open(DialogShare)
}

func (a *App) shared() protocol.Share {
	if c := a.Sharing.Cell; c != nil {
		return protocol.Share{Experiment: c.Link()}
	}
	share := protocol.Share{Name: a.Doc.FileName() + ".md", Text: a.Doc.Text()}
	for _, c := range a.Doc.Runnable() {
		share.Cells = append(share.Cells, c.Link())
	}
	return share
}

// readLinks lists the links that the open dialog is about: all, or those of what is being shared.
func (a *App) readLinks() {
	dialog, sharing := a.Dialog, a.Sharing
	call := api.To(protocol.RouteLinks)
	switch c := sharing.Cell; {
	case dialog != DialogShare:
	case c == nil:
		call = call.Where("notebook", a.Doc.FileName()+".md")
	case c.Link() == "":
		return
	default:
		call = call.Where("experiment", c.Link())
	}
	api.JSON(a.Client, call, func(list []protocol.Link, problem *protocol.Problem) {
		if a.Dialog == dialog && a.Sharing.Cell == sharing.Cell {
			a.Links, a.DialogProblem = list, problem
		}
	})
}

// LinkURL returns the address of a link.
func (a *App) LinkURL(id string) string { return a.host.Root() + "e/" + id }

// sharedPlace describes the view of what is being shared.
func (a *App) sharedPlace() string {
	place := url.Values{}
	if c := a.Sharing.Cell; c != nil {
		c.Run.Cursor.Write(place)
	} else {
		a.Doc.place(a.Doc.Active, place)
	}
	return place.Encode()
}

// SharedURL returns the address of a link to what is being shared, which opens at the same view.
func (a *App) SharedURL(id string) string {
	return strings.TrimSuffix(a.LinkURL(id)+"#"+a.sharedPlace(), "#")
}

// MakeLink adds a link to what is being shared.
func (a *App) MakeLink() {
	done, first := a.begin("link")
	if !first {
		return
	}
	api.JSON(a.Client, api.To(protocol.RouteShare).With(a.shared()), func(link protocol.Link, problem *protocol.Problem) {
		done()
		if !a.fail(problem) {
			a.Links = slices.Insert(a.Links, 0, link)
			a.host.Focus("share-url")
		}
	})
}

// Revoke ends a link.
func (a *App) Revoke(id string) {
	done, first := a.begin("revoke " + id)
	if !first {
		return
	}
	a.Client.Bytes(api.To(protocol.RouteRevoke, id), func(_ []byte, problem *protocol.Problem) {
		done()
		if problem != nil && problem.Code == protocol.CodeNotFound || !a.fail(problem) {
			a.Links = slices.DeleteFunc(a.Links, func(l protocol.Link) bool { return l.ID == id })
		}
	})
}

// Export downloads what is being shared, or what the open link shows, as one HTML file.
func (a *App) Export() {
	call := api.To(protocol.RouteExport, a.Doc.Link.ID)
	if !a.Doc.ReadOnly {
		call = api.To(protocol.RouteExportShare).With(a.shared())
	}
	a.download(call.Where("place", a.sharedPlace()), a.Doc.FileName()+".html")
}

// DownloadReport downloads a study's report as one HTML file.
func (a *App) DownloadReport(c *Cell) {
	a.download(api.To(protocol.RouteReport, c.Run.ID), a.Doc.FileName()+"-report.html")
}

func (a *App) download(call api.Call, name string) {
	done, first := a.begin("download " + name)
	if !first {
		return
	}
	a.Sharing.Exporting = true
	a.Client.Bytes(call, func(data []byte, problem *protocol.Problem) {
		done()
		a.Sharing.Exporting = false
		if !a.fail(problem) {
			a.host.Download(name, data)
		}
	})
}
