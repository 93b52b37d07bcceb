package state

import (
	"bytes"
	"cmp"
	"compress/flate"
	"encoding/base64"
	"io"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"kvlab/engine/experiment"
	"kvlab/notebooks"
	"kvlab/server/protocol"
	"kvlab/wasm/internal/api"
	"kvlab/wasm/internal/replay"
)

const (
	// syncEvery keeps scrubbing within what browsers allow for changes of address.
	syncEvery = 300 * time.Millisecond
	// specVersion starts the value of a link that carries its spec.
	specVersion = "1."
)

func (a *App) query() url.Values {
	_, fragment := a.host.Address()
	query, _ := url.ParseQuery(fragment) // what can be read is used
	return query
}

// OnLink reports whether the address is that of a shared link.
func (a *App) OnLink() bool {
	path, _ := a.host.Address()
	return strings.HasPrefix(path, "e/")
}

// Home is the address of the user's own notebooks.
func (a *App) Home() string { return a.host.Root() }

// Route shows what the address names: /e/ID, #spec=…, #notebook=…, or the notebook last open.
func (a *App) Route() {
	path, _ := a.host.Address()
	query := a.query()
	link, shared := strings.CutPrefix(path, "e/")
	switch {
	case a.Doc != nil && (a.Doc.ReadOnly || a.Doc.names(query)):
		a.placeCursor(query)
	case shared:
		api.JSON(a.Client, api.To(protocol.RouteLink, link), func(l protocol.Link, problem *protocol.Problem) {
			a.Problem = problem
			if problem == nil {
				a.showLink(l)
			}
		})
	case !a.Info.Authorized:
		a.Problem = protocol.Problemf(protocol.CodeUnauthorized, "this server needs its token")
	case query.Has("spec"):
		a.leave(func() { a.showSpec(query.Get("spec")) })
	case query.Has("notebook"):
		a.leave(func() { a.load(query.Get("notebook"), false) })
	default:
		a.leave(func() { a.load(cmp.Or(a.host.Recall("last"), notebooks.Tour), true) })
	}
}

func (d *Doc) names(query url.Values) bool {
	return d.Name != "" && query.Get("notebook") == d.Name || d.packed != "" && query.Get("spec") == d.packed
}

func (a *App) load(name string, orTour bool) {
	a.visits++
	visit := a.visits
	api.JSON(a.Client, api.To(protocol.RouteNotebook, name), func(file protocol.Notebook, problem *protocol.Problem) {
		switch {
		case visit != a.visits:
		case a.Doc != nil && a.Doc.Unsaved: // it was edited while the other was on its way
			a.leave(func() { a.load(name, orTour) })
		case problem != nil && orTour && name != notebooks.Tour:
			a.load(notebooks.Tour, false)
		case problem != nil:
			a.show(nil, problem)
		default:
			a.show(a.newDoc(file))
		}
	})
}

func (a *App) showSpec(packed string) {
	source, err := UnpackSpec(packed)
	if err != nil {
		a.show(nil, protocol.Problemf(protocol.CodeInvalid, "%v", err))
		return
	}
	book := notebooks.New(
		notebooks.Cell{Kind: notebooks.Prose, Source: "# Experiment from a link"},
		notebooks.Cell{Kind: notebooks.Experiment, Source: source},
	)
	d, problem := a.newDoc(protocol.Notebook{Text: string(book.Bytes())})
	if problem == nil {
		d.packed = packed
	}
	a.show(d, problem)
}

func (a *App) showLink(link protocol.Link) {
	if link.Kind != protocol.KindNotebook {
		link.Text = string(notebooks.New(notebooks.Cell{Kind: notebooks.Kind(link.Kind)}).Bytes())
		link.Cells = []string{link.ID}
	}
	d, problem := a.newDoc(protocol.Notebook{Text: link.Text})
	if problem == nil {
		d.ReadOnly, d.Link = true, link
		if !d.HasHeading() {
			d.Title = "A shared " + link.Kind
		}
		for i, c := range d.Runnable() {
			c.Open = false
			if i < len(link.Cells) && link.Cells[i] != "" {
				a.openShared(c, link.Cells[i])
			}
		}
	}
	a.show(d, problem)
}

// show replaces the document.
func (a *App) show(d *Doc, problem *protocol.Problem) {
	a.visits++
	if a.Doc != nil {
		for _, c := range a.Doc.Cells {
			c.leave()
		}
	}
	a.Doc, a.Problem = d, problem
	if d == nil {
		return
	}
	if d.Name != "" {
		a.host.Remember("last", d.Name)
	}
	place := a.query()
	if len(place) == 0 {
		place, _ = url.ParseQuery(d.Link.Place) // what can be read is used
	}
	a.placeCursor(place)
	for _, c := range d.Runnable() {
		a.check(c)
	}
}

func (a *App) placeCursor(query url.Values) {
	d := a.Doc
	if n, err := strconv.Atoi(query.Get("cell")); err == nil && n >= 1 && n <= len(d.Cells) {
		d.Active = d.Cells[n-1]
		a.host.Focus(d.Active.ID)
	} else if runnable := d.Runnable(); len(runnable) > 0 {
		d.Active = runnable[0]
	}
	if c := d.Active; c != nil && c.Run != nil {
		c.Run.Cursor = replay.ReadCursor(query)
	} else if c != nil {
		c.cursor = replay.ReadCursor(query)
	}
}

// place describes a cell and its cursor. An untouched cursor needs no description.
func (d *Doc) place(c *Cell, query url.Values) url.Values {
	if c == nil {
		return query
	}
	before, cursor := len(query), c.cursor
	if c.Run != nil && !c.Recorded {
		cursor = c.Run.Cursor
	}
	cursor.Write(query)
	if len(query) > before && len(d.Cells) > 1 {
		query.Set("cell", strconv.Itoa(slices.Index(d.Cells, c)+1))
	}
	return query
}

func (a *App) wantedFragment() string {
	d, query := a.Doc, url.Values{}
	if d.Name != "" {
		query.Set("notebook", d.Name)
	} else if d.packed != "" {
		query.Set("spec", d.packed)
	}
	return d.place(d.Active, query).Encode()
}

// Sync brings the tab's title, its theme and its address up to date. The page calls it as it is built.
func (a *App) Sync() {
	if a.Doc == nil {
		a.host.SetLook("kvlab", a.Theme().Name)
		return
	}
	a.host.SetLook(a.Doc.Title+" · kvlab", a.Theme().Name)
	if a.syncing || a.wantedFragment() == a.fragment {
		return
	}
	a.syncing = true
	visit := a.visits
	a.host.After(syncEvery, func() {
		a.syncing = false
		if a.Doc != nil && visit == a.visits {
			a.fragment = a.wantedFragment()
			a.host.SetFragment(a.fragment, false)
		}
	})
}

// PackSpec turns the text of an experiment into the value of a link's key "spec".
func PackSpec(source string) string {
	var out bytes.Buffer
	w, _ := flate.NewWriter(&out, flate.BestCompression) // the level is valid, and a buffer takes all
	_, _ = w.Write([]byte(source))
	_ = w.Close()
	return specVersion + base64.RawURLEncoding.EncodeToString(out.Bytes())
}

// UnpackSpec is the reverse of PackSpec.
func UnpackSpec(packed string) (string, error) {
	encoded, ok := strings.CutPrefix(packed, specVersion)
	if !ok {
		return "", experiment.Invalidf("this link was made by a newer kvlab, or is damaged; update kvlab, or ask for the link again")
	}
	r := flate.NewReader(base64.NewDecoder(base64.RawURLEncoding, strings.NewReader(encoded)))
	source, err := io.ReadAll(io.LimitReader(r, experiment.MaxSpecBytes+1))
	if err != nil {
		return "", experiment.Invalidf("this link is cut short or damaged; copy all of it, or ask for it again")
	}
	if len(source) > experiment.MaxSpecBytes {
		return "", experiment.Invalidf("the experiment in this link is larger than the limit of %d MiB", experiment.MaxSpecBytes>>20)
	}
	return string(source), nil
}
