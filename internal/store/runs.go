package store

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"kvlab/internal/recording"
	"kvlab/server/protocol"
)

// RunID names a run inside the database. Clients only ever see links.
type RunID int64

// bodyPart holds the fields of a protocol.Run that have no column.
const bodyPart = "run"

// instant scans milliseconds into a time.
type instant struct{ *time.Time }

func (i instant) Scan(value any) error {
	ms, ok := value.(int64)
	if !ok {
		return fmt.Errorf("a time is stored as %T", value)
	}
	*i.Time = time.UnixMilli(ms).UTC()
	return nil
}

func packBody(run protocol.Run) ([]byte, error) {
	run.Summary, run.Problem, run.Watches = protocol.Summary{}, nil, nil
	data, err := json.Marshal(run)
	return deflate(data), err
}

// Create adds a run in StateRunning, and a link to it that Newest finds by asked.
func (s *Store) Create(run protocol.Run, asked string) (id RunID, link string, err error) {
	body, err := packBody(run)
	if err != nil {
		return 0, "", err
	}
	if err := s.checkRoom(len(body)); err != nil {
		return 0, "", err
	}
	link = newLinkID()
	err = s.update(func(t *tx) {
		t.scan(&id, "INSERT INTO runs (kind, state, created, model, title) VALUES (?, ?, ?, ?, ?) RETURNING id",
			run.Kind, protocol.StateRunning, run.Created.UnixMilli(), run.Model, run.Title)
		t.put(id, map[string][]byte{bodyPart: body})
		t.exec("INSERT INTO links (id, created, run, shared, asked) VALUES (?, ?, ?, 0, ?)", link, run.Created.UnixMilli(), id, asked)
	})
	return id, link, err
}

// Finish stores how a run ended, with its parts, which may be nil. If it is done, ByKey then finds it.
func (s *Store) Finish(id RunID, run protocol.Run, key string, parts recording.Parts) error {
	packed, err := pack(parts)
	if err != nil {
		return err
	}
	if packed[bodyPart], err = packBody(run); err != nil {
		return err
	}
	if err := s.checkRoom(totalBytes(packed)); err != nil {
		return err
	}
	problem := cmp.Or(run.Problem, &protocol.Problem{})
	return s.update(func(t *tx) {
		t.must("UPDATE runs SET state = ?, key = ?, code = ?, message = ? WHERE id = ?", run.State, key, problem.Code, problem.Message, id)
		t.put(id, packed)
	})
}

// Fail marks a run as failed, in so few bytes that it may work where Finish has not.
func (s *Store) Fail(id RunID, problem *protocol.Problem) error {
	return s.exec("UPDATE runs SET state = ?, code = ?, message = ? WHERE id = ?", protocol.StateFailed, problem.Code, problem.Message, id)
}

// AddParts adds to a finished run's recording.
func (s *Store) AddParts(id RunID, parts recording.Parts) error {
	packed, err := pack(parts)
	if err != nil {
		return err
	}
	if err := s.checkRoom(totalBytes(packed)); err != nil {
		return err
	}
	return s.update(func(t *tx) {
		t.scan(&id, "SELECT id FROM runs WHERE id = ?", id)
		t.put(id, packed)
	})
}

// pack compresses before the transaction begins, so that other writers need not wait for it.
func pack(parts recording.Parts) (map[string][]byte, error) {
	packed := map[string][]byte{}
	if parts == nil {
		return packed, nil
	}
	names, err := parts.Names()
	for _, name := range names {
		data, err := parts.Part(name)
		if err != nil {
			return nil, err
		}
		packed[name] = deflate(data)
	}
	return packed, err
}

func totalBytes(packed map[string][]byte) (n int) {
	for _, data := range packed {
		n += len(data)
	}
	return n
}

func (t *tx) put(id RunID, packed map[string][]byte) {
	for name, data := range packed {
		t.exec("INSERT OR REPLACE INTO parts VALUES (?, ?, ?)", id, name, data)
		t.exec("INSERT OR REPLACE INTO sums VALUES (?, ?, ?)", id, name, checksum(name, data))
	}
}

// ByKey finds a run that is done, or gives ErrNotFound.
func (s *Store) ByKey(key string) (id RunID, err error) {
	err = s.reader.QueryRow("SELECT id FROM runs WHERE key = ? AND state = ? LIMIT 1", key, protocol.StateDone).Scan(&id)
	return id, notFound(err)
}

// Merge deletes a run, and points its links at an equal one.
func (s *Store) Merge(id, into RunID) error {
	return s.update(func(t *tx) {
		t.scan(&into, "SELECT id FROM runs WHERE id = ?", into)
		t.exec("UPDATE links SET run = ? WHERE run = ?", into, id)
		t.exec("DELETE FROM runs WHERE id = ?", id)
	})
}

const selectSummary = `SELECT
	(SELECT id FROM links WHERE run = runs.id AND NOT shared ORDER BY rowid DESC LIMIT 1),
	kind, state, created, model, title,
	(SELECT sum(length(data)) FROM parts WHERE run = runs.id) +
		(SELECT coalesce(sum(length(value)), 0) FROM uses JOIN items USING (key) WHERE run = runs.id),
	EXISTS (SELECT 1 FROM links WHERE run = runs.id AND shared)`

func summaryFields(s *protocol.Summary) []any {
	return []any{&s.ID, &s.Kind, &s.State, instant{&s.Created}, &s.Model, &s.Title, &s.Bytes, &s.Shared}
}

// List gives runs, newest first. A limit of -1 gives all.
func (s *Store) List(limit, offset int) ([]protocol.Summary, error) {
	return query(s, summaryFields, selectSummary+" FROM runs ORDER BY id DESC LIMIT ? OFFSET ?", limit, offset)
}

// Run reads a run. Its ID is left empty, as a link's holder must not learn another link.
func (s *Store) Run(id RunID) (run protocol.Run, err error) {
	var summary protocol.Summary
	var problem protocol.Problem
	err = s.reader.QueryRow(selectSummary+", code, message FROM runs WHERE id = ?", id).
		Scan(append(summaryFields(&summary), &problem.Code, &problem.Message)...)
	if err != nil {
		return run, notFound(err)
	}
	body, err := s.readPart(id, bodyPart)
	if err != nil {
		return run, err
	}
	if err := json.Unmarshal(body, &run); err != nil {
		return run, fmt.Errorf("the stored run cannot be read: %s", err.Error())
	}
	summary.ID = ""
	run.Summary = summary
	if problem.Code != "" {
		run.Problem = &problem
	}
	names, err := s.Parts(id).Names()
	run.Watches = recording.Watches(names)
	return run, err
}

// Parts reads a run's recording as it is needed.
func (s *Store) Parts(id RunID) recording.Parts { return storedParts{s, id} }

type storedParts struct {
	store *Store
	run   RunID
}

func (p storedParts) Names() ([]string, error) {
	return query(p.store, column[string], "SELECT name FROM parts WHERE run = ? AND name != ? ORDER BY name", p.run, bodyPart)
}

func (p storedParts) Part(name string) ([]byte, error) {
	data, err := p.store.readPart(p.run, name)
	if errors.Is(err, ErrNotFound) {
		return nil, recording.ErrNotStored
	}
	return data, err
}
