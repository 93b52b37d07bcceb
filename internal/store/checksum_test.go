package store

import (
	"errors"
	"math/rand/v2"
	"testing"
	"time"
)

func TestAnyFlippedBitIsNoticed(t *testing.T) {
	s, random := open(t, t.TempDir(), 0), rand.New(rand.NewPCG(1, 1))
	id, _ := add(t, s, "Hello", time.Now())
	names, err := query(s, column[string], "SELECT name FROM parts")
	check(t, err, s.Verify(id))
	for _, name := range names {
		stored, err := query(s, column[[]byte], "SELECT data FROM parts WHERE name = ?", name)
		check(t, err)
		for range 4 {
			bit := random.IntN(8 * len(stored[0]))
			flip := func() {
				stored[0][bit/8] ^= 1 << (bit % 8)
				check(t, s.exec("UPDATE parts SET data = ? WHERE name = ?", stored[0], name))
			}
			flip()
			if _, err := s.Parts(id).Part(name); !errors.Is(err, ErrDamaged) || !errors.Is(s.Verify(id), ErrDamaged) {
				t.Errorf("bit %d of %s gave %v", bit, name, err)
			}
			flip()
		}
	}
	check(t, s.Verify(id), s.exec("DELETE FROM parts WHERE name = 'series'"))
	if err := s.Verify(id); !errors.Is(err, ErrDamaged) {
		t.Errorf("a lost part gave %v", err)
	}
}

func TestADamagedItemIsLeftOut(t *testing.T) {
	s := open(t, t.TempDir(), 0)
	id, _ := add(t, s, "Hello", time.Now())
	items := s.Items(id)
	check(t, items.Append("item", []byte(`{"score":0}`)), items.Append("item", []byte(`{"score":2}`)))
	check(t, s.exec("UPDATE items SET value = ? WHERE rowid = 1", []byte(`{"score":1}`)))
	if values, err := items.Lookup("item"); err != nil || len(values) != 1 || string(values[0]) != `{"score":2}` {
		t.Errorf("got %s, %v", values, err)
	}
}

func TestCommitsSuitTheFileSystem(t *testing.T) {
	s := open(t, t.TempDir(), 0)
	var mode string
	var fullSync int
	check(t, s.writer.QueryRow("PRAGMA journal_mode").Scan(&mode), s.writer.QueryRow("PRAGMA fullfsync").Scan(&fullSync))
	if mode != "wal" || fullSync != 1 {
		t.Errorf("a local disk has the journal %s and fullfsync %d", mode, fullSync)
	}

	// All works without the write-ahead log, as on NFS.
	check(t, s.writer.QueryRow("PRAGMA journal_mode = "+journalMode("nfs")).Scan(&mode))
	id, link := add(t, s, "Hello", time.Now())
	check(t, s.Verify(id), s.Delete(id))
	if _, err := s.Resolve(link); mode != "truncate" || !errors.Is(err, ErrNotFound) {
		t.Errorf("with the journal %s, a deleted run gave %v", mode, err)
	}
}
