package store

import (
	"crypto/rand"
	"encoding/hex"
	"time"

	"kvlab/internal/recording"
	"kvlab/server/protocol"
)

func newLinkID() string {
	var bits [16]byte
	_, _ = rand.Read(bits[:]) // it never fails
	return hex.EncodeToString(bits[:])
}

const selectRun = "SELECT run FROM links WHERE id = ? AND run IS NOT NULL"

// Resolve gives the run that a link points to.
func (s *Store) Resolve(link string) (id RunID, err error) {
	err = s.reader.QueryRow(selectRun, link).Scan(&id)
	return id, notFound(err)
}

// Newest gives the last link that Create made for asked, and the state of its run,
// unless that has failed. It gives ErrNotFound if there is none.
func (s *Store) Newest(asked string) (link, state string, err error) {
	err = s.reader.QueryRow(`SELECT links.id, state FROM links JOIN runs ON run = runs.id
		WHERE asked = ? AND state != ? ORDER BY links.rowid DESC LIMIT 1`, asked, protocol.StateFailed).Scan(&link, &state)
	return link, state, notFound(err)
}

// Share makes a link that keeps its runs from being pruned.
func (s *Store) Share(share protocol.Share) (protocol.Link, error) {
	id, now := newLinkID(), time.Now().UnixMilli()
	err := s.update(func(t *tx) {
		var run RunID
		if share.Experiment != "" {
			t.scan(&run, selectRun, share.Experiment)
			t.exec("INSERT INTO links (id, created, run, shared) VALUES (?, ?, ?, 1)", id, now, run)
			return
		}
		t.exec("INSERT INTO links (id, created, shared, cell, name, text) VALUES (?, ?, 1, ?, ?, ?)", id, now, len(share.Cells), share.Name, share.Text)
		for i, cell := range share.Cells {
			if cell != "" {
				t.scan(&run, selectRun, cell)
				t.exec("INSERT INTO links (id, created, run, shared, parent, cell) VALUES (?, ?, ?, 1, ?, ?)", newLinkID(), now, run, id, i)
			}
		}
	})
	if err != nil {
		return protocol.Link{}, err
	}
	return s.Link(id)
}

const (
	linkColumns = "links.id, coalesce(kind, 'notebook'), links.created, coalesce(title, links.name)"
	fromLinks   = " FROM links LEFT JOIN runs ON run = runs.id"
)

func linkFields(l *protocol.Link) []any { return []any{&l.ID, &l.Kind, instant{&l.Created}, &l.Name} }

// Links lists what Share has made, newest first.
func (s *Store) Links() ([]protocol.Link, error) {
	return query(s, linkFields, "SELECT "+linkColumns+fromLinks+" WHERE shared AND parent IS NULL ORDER BY links.rowid DESC")
}

// LinksToRun is Links for those that share the run of a given link.
func (s *Store) LinksToRun(link string) ([]protocol.Link, error) {
	return query(s, linkFields, "SELECT "+linkColumns+fromLinks+" WHERE shared AND parent IS NULL AND run = ("+selectRun+") ORDER BY links.rowid DESC", link)
}

// Link reads a link. A notebook's cell whose run has been deleted has none.
func (s *Store) Link(id string) (link protocol.Link, err error) {
	var count int
	err = s.reader.QueryRow("SELECT "+linkColumns+", text, cell"+fromLinks+" WHERE links.id = ?", id).
		Scan(append(linkFields(&link), &link.Text, &count)...)
	if err != nil || link.Kind != protocol.KindNotebook {
		return link, notFound(err)
	}
	type cell struct {
		id    string
		index int
	}
	cells, err := query(s, func(c *cell) []any { return []any{&c.id, &c.index} }, "SELECT id, cell FROM links WHERE parent = ?", id)
	link.Cells = make([]string, count)
	for _, c := range cells {
		link.Cells[c.index] = c.id
	}
	return link, err
}

// Revoke ends a link. One that Create made gets a new ID, so that its run can still be listed.
func (s *Store) Revoke(id string) error {
	return s.erase(func(t *tx) {
		if t.exec("UPDATE links SET id = ? WHERE id = ? AND NOT shared", newLinkID(), id) == 0 {
			t.must("DELETE FROM links WHERE id = ?", id)
		}
	})
}

// Bundle gathers what a link shows. A file cannot be revoked, so the IDs in it are
// made up, and open nothing on the server.
func (s *Store) Bundle(link protocol.Link) (*recording.Bundle, error) {
	b := &recording.Bundle{Link: link, Runs: map[string]*recording.Recording{}}
	add := func(from, as string) error {
		id, err := s.Resolve(from)
		if err != nil {
			return err
		}
		run, err := s.Run(id)
		if err == nil && run.State == protocol.StateRunning {
			err = protocol.Problemf(protocol.CodeConflict, "the %s %q has not finished; export it when it has", run.Kind, run.Title)
		}
		run.ID, b.Runs[as] = as, &recording.Recording{Parts: s.Parts(id)}
		b.Runs[as].Run = run
		return err
	}
	b.Link.ID, b.Link.Cells = newLinkID(), make([]string, len(link.Cells))
	if link.Kind != protocol.KindNotebook {
		return b, add(link.ID, b.Link.ID)
	}
	for i, cell := range link.Cells {
		if cell != "" {
			b.Link.Cells[i] = newLinkID()
			if err := add(cell, b.Link.Cells[i]); err != nil {
				return nil, err
			}
		}
	}
	return b, nil
}
