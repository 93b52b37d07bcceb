package store

import (
	"encoding/json"
	"sync"
)

// Items is a study's view of what studies have computed. It is a study.Store.
type Items struct {
	store *Store
	run   RunID

	mu sync.Mutex
	// found has the keys that this study has read since it last wrote. Noting each
	// at once would make resuming wait for the disk at every item.
	found map[string]bool
}

// Items returns the view for a study. With a run of 0 it can only be read.
func (s *Store) Items(run RunID) *Items { return &Items{store: s, run: run, found: map[string]bool{}} }

// Lookup returns a key's values, oldest first. It leaves out those that are damaged,
// so that the study computes them again.
func (i *Items) Lookup(key string) ([]json.RawMessage, error) {
	values, err := query(i.store, func(v *json.RawMessage) []any { return []any{(*[]byte)(v)} },
		"SELECT value FROM items WHERE key = ? AND sum = checksum(key, value) ORDER BY rowid", key)
	if len(values) > 0 {
		i.mu.Lock()
		defer i.mu.Unlock()
		i.found[key] = true
	}
	return values, err
}

// Append adds a value to a key's list.
func (i *Items) Append(key string, value json.RawMessage) error {
	if err := i.store.checkRoom(len(value)); err != nil {
		return err
	}
	return i.write(func(t *tx) {
		t.exec("INSERT INTO items VALUES (?, ?, ?)", key, []byte(value), checksum(key, value))
		t.exec(insertUse, i.run, key)
	})
}

// Flush notes what the study has read, so that it outlives the study that computed it.
func (i *Items) Flush() error { return i.write(func(*tx) {}) }

const insertUse = "INSERT OR IGNORE INTO uses VALUES (?, ?)"

func (i *Items) write(change func(*tx)) error {
	i.mu.Lock()
	found := i.found
	i.found = map[string]bool{}
	i.mu.Unlock()
	return i.store.update(func(t *tx) {
		t.scan(new(RunID), "SELECT id FROM runs WHERE id = ?", i.run)
		change(t)
		for key := range found {
			t.exec(insertUse, i.run, key)
		}
	})
}
