package store

import (
	"encoding/json"
	"errors"
	"time"

	"kvlab/server/protocol"
)

// Audit is the state of the watch over one certificate, served under one name.
type Audit struct {
	Audited   int `json:"audited"`
	Disagreed int `json:"disagreed"`
	// Evidence is the sequential test's own state.
	Evidence []float64 `json:"evidence,omitempty"`
	// FellBack is when the test fired, and zero while the certificate stands.
	FellBack time.Time `json:"fell_back,omitzero"`
}

// selectAudit gives an empty state where none is stored.
const selectAudit = "SELECT coalesce((SELECT state FROM audits WHERE name = ? AND certificate = ?), '{}')"

// Audit reads the state for a name and a certificate's digest.
func (s *Store) Audit(name, certificate string) (a Audit, err error) {
	var state []byte
	if err := s.reader.QueryRow(selectAudit, name, certificate).Scan(&state); err != nil {
		return a, err
	}
	err = json.Unmarshal(state, &a)
	return a, err
}

// ChangeAudit changes that state in one transaction, so that it cannot undo a ClearAudit.
func (s *Store) ChangeAudit(name, certificate string, change func(*Audit)) error {
	return s.update(func(t *tx) {
		var state []byte
		var a Audit
		t.scan(&state, selectAudit, name, certificate)
		if t.err == nil {
			t.err = json.Unmarshal(state, &a)
		}
		if t.err == nil {
			change(&a)
			state, t.err = json.Marshal(a)
		}
		t.exec("INSERT OR REPLACE INTO audits VALUES (?, ?, ?)", name, certificate, string(state))
	})
}

// NamedAudit is an Audit with the name that it is for.
type NamedAudit struct {
	Name string `json:"name"`
	Audit
}

// Audits lists every stored state, by name.
func (s *Store) Audits() ([]NamedAudit, error) {
	states, err := query(s, column[[]byte], "SELECT json_set(state, '$.name', name) FROM audits ORDER BY name")
	audits := make([]NamedAudit, len(states))
	for i, state := range states {
		err = errors.Join(err, json.Unmarshal(state, &audits[i]))
	}
	return audits, err
}

// ClearAudit starts a name's watch afresh, and so ends its fallback. It gives ErrNotFound if there was none.
func (s *Store) ClearAudit(name string) error {
	return s.update(func(t *tx) { t.must("DELETE FROM audits WHERE name = ?", name) })
}

// AddDisagreement notes that a link shows a request on which a served name disagreed with the full cache.
func (s *Store) AddDisagreement(name, link string) error {
	return s.exec("INSERT INTO disagreements VALUES (?, ?)", name, link)
}

// Disagreements lists the newest of those whose runs have not been deleted.
func (s *Store) Disagreements(name string, limit int) ([]protocol.Link, error) {
	return query(s, linkFields, "SELECT "+linkColumns+fromLinks+
		" JOIN disagreements d ON d.link = links.id WHERE d.name = ? ORDER BY links.rowid DESC LIMIT ?", name, limit)
}
