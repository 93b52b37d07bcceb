package server

import (
	"bytes"
	"mime"
	"net/http"
	"slices"
	"strings"
	"time"

	"kvlab/engine/experiment"
	"kvlab/notebooks"
	"kvlab/server/protocol"
	"kvlab/web"
)

const zipType = "application/zip"

func readShare(r *http.Request) (share protocol.Share, err error) {
	switch err := readJSON(r, &share); {
	case err != nil:
		return share, err
	case (share.Experiment == "") == (share.Text == ""):
		return share, experiment.Invalidf("give either experiment, a link's id, or a notebook's text")
	case len(share.Cells) > notebooks.MaxCells:
		return share, experiment.Invalidf("a notebook has at most %d cells; split it", notebooks.MaxCells)
	}
	share.Name = shorten(share.Name)
	return share, nil
}

func (s *Server) share(r *http.Request) (protocol.Link, error) {
	share, err := readShare(r)
	if err != nil {
		return protocol.Link{}, err
	}
	return s.store.Share(share)
}

func (s *Server) listLinks(r *http.Request) ([]protocol.Link, error) {
	query := r.URL.Query()
	if query.Has("experiment") {
		return s.store.LinksToRun(query.Get("experiment"))
	}
	links, err := s.store.Links()
	if query.Has("notebook") {
		name := shorten(query.Get("notebook"))
		links = slices.DeleteFunc(links, func(l protocol.Link) bool { return l.Kind != protocol.KindNotebook || l.Name != name })
	}
	return links, err
}

func (s *Server) revoke(r *http.Request) error {
	s.runList.Lock()
	defer s.runList.Unlock()
	// A link that is gone could never cancel its run, so it must not keep others from doing so.
	if _, t, _ := s.resolve(arg(r)); t != nil {
		delete(t.owners, arg(r))
	}
	return s.store.Revoke(arg(r))
}

func (s *Server) serveBundle(w http.ResponseWriter, r *http.Request) error {
	link, err := s.store.Link(arg(r))
	if err != nil {
		return err
	}
	return s.export(w, r, link, zipType)
}

func (s *Server) serveExport(w http.ResponseWriter, r *http.Request) error {
	link, err := s.store.Link(arg(r))
	if err != nil {
		return err
	}
	return s.export(w, r, link, htmlType)
}

func (s *Server) serveExportShare(w http.ResponseWriter, r *http.Request) error {
	share, err := readShare(r)
	if err != nil {
		return err
	}
	link := protocol.Link{Kind: protocol.KindNotebook, Created: time.Now().UTC(), Name: share.Name, Text: share.Text, Cells: share.Cells}
	if share.Experiment != "" {
		if link, err = s.store.Link(share.Experiment); err != nil {
			return err
		}
	}
	return s.export(w, r, link, htmlType)
}

// export builds the whole file first, so that a failure is an answer and not half a download.
func (s *Server) export(w http.ResponseWriter, r *http.Request, link protocol.Link, contentType string) error {
	var archive, page bytes.Buffer
	link.Place = r.URL.Query().Get("place")
	err := s.limitCostly(r.Context(), func() error {
		bundle, err := s.store.Bundle(link)
		if err != nil {
			return err
		}
		if err := bundle.Write(&archive); err != nil || contentType == zipType {
			return err
		}
		return web.Export(&page, link.Name, archive.Bytes())
	})
	if err != nil {
		return err
	}
	name := "experiment"
	if link.Kind != protocol.KindExperiment {
		name = link.Kind
	}
	if file, err := notebookFile(link.Name); err == nil && link.Kind == protocol.KindNotebook {
		name = strings.TrimSuffix(file, notebookSuffix)
	}
	name, data := name+".html", page.Bytes()
	if contentType == zipType {
		name, data = strings.TrimSuffix(name, ".html")+".zip", archive.Bytes()
	}
	w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": name}))
	write(w, r, contentType, data)
	return nil
}
