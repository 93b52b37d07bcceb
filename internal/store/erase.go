package store

import (
	"errors"
	"fmt"
	"slices"
	"time"

	codes "modernc.org/sqlite/lib"

	"kvlab/server/protocol"
)

const deleteUnusedItems = "DELETE FROM items WHERE NOT EXISTS (SELECT 1 FROM uses WHERE key = items.key)"

// Delete removes a run with its links, and leaves none of its text in the files.
func (s *Store) Delete(id RunID) error {
	deleted, err := s.deleteRuns([]RunID{id}, " FROM runs WHERE true")
	if err == nil && deleted == 0 {
		return ErrNotFound
	}
	return err
}

// prunable has one parameter, a time. A run counts as new each time that it is asked for.
const prunable = ` FROM runs WHERE state != 'running' AND NOT EXISTS (SELECT 1 FROM links WHERE run = runs.id AND (shared OR created >= ?))`

// Prunable lists the runs that have ended, are not shared, and were last asked for before a time.
func (s *Store) Prunable(before time.Time) ([]protocol.Summary, error) {
	return query(s, summaryFields, selectSummary+prunable+" ORDER BY id DESC", before.UnixMilli())
}

// pruneRuns is how many runs one transaction of Prune deletes.
const pruneRuns = 16

// Prune deletes those runs, oldest first, and counts them. If it fails, some may be gone.
func (s *Store) Prune(before time.Time) (runs int64, err error) {
	ids, err := query(s, column[RunID], "SELECT id"+prunable+" ORDER BY id", before.UnixMilli())
	if err != nil {
		return 0, err
	}
	for batch := range slices.Chunk(ids, pruneRuns) {
		deleted, err := s.deleteRuns(batch, prunable, before.UnixMilli())
		runs += deleted
		if err != nil {
			return runs, err
		}
	}
	return runs, nil
}

// deleteRuns deletes those of the runs that a FROM clause, with its arguments, still selects.
func (s *Store) deleteRuns(ids []RunID, from string, args ...any) (deleted int64, err error) {
	remove := func(t *tx) {
		deleted = 0
		for _, id := range ids {
			deleted += t.exec("DELETE"+from+" AND id = ?", append(args, id)...)
		}
		t.exec(deleteUnusedItems)
	}
	err = s.erase(remove)
	if errors.Is(err, errTooFullToDelete) {
		for _, id := range ids {
			if err := s.shed(id, from, args); err != nil {
				return 0, err
			}
		}
		err = s.erase(remove)
	}
	if errors.Is(err, errTooFullToDelete) {
		deleted = 0
	}
	return deleted, err
}

// shed deletes a run's recording and items a few rows at a time, for a disk with no
// room to delete them at once. The run is first marked as failed, in case this stops halfway.
func (s *Store) shed(id RunID, from string, args []any) error {
	var rows int64
	err := s.erase(func(t *tx) {
		rows = t.exec("UPDATE runs SET state = ?, code = ?, message = ? WHERE id IN (SELECT id"+from+" AND id = ?)",
			slices.Concat([]any{protocol.StateFailed, protocol.CodeNotFound, "this run is being deleted"}, args, []any{id})...)
	})
	for err == nil && rows > 0 {
		err = s.erase(func(t *tx) {
			rows = t.exec("DELETE FROM parts WHERE rowid IN (SELECT rowid FROM parts WHERE run = ? AND name != ? LIMIT 8)", id, bodyPart)
			rows += t.exec("DELETE FROM uses WHERE run = ?1 AND key IN (SELECT key FROM uses WHERE run = ?1 LIMIT 8)", id)
			t.exec(deleteUnusedItems)
		})
	}
	return err
}

var errTooFullToDelete = protocol.Problemf(protocol.CodeDiskFull,
	"the server's disk is too full even to delete, and the reserve for that is gone; free 2 MB of other files, and try again")

// erase is update for a deletion. It leaves no copy of what is deleted in the files.
func (s *Store) erase(change func(*tx)) error {
	err := s.update(change)
	if errors.Is(err, errFull) {
		// Zeroing whole pages takes as much room in the log as it frees. It can be
		// left out, as shrinking overwrites or cuts off every free page.
		s.spendReserve()
		err = s.update(func(t *tx) {
			t.exec("PRAGMA secure_delete = fast")
			change(t)
		})
		_, restoreErr := s.writer.Exec("PRAGMA secure_delete = on")
		err = errors.Join(err, restoreErr)
	}
	if errors.Is(err, errFull) {
		return errTooFullToDelete
	}
	if err != nil {
		return err
	}
	return s.shrink()
}

// shrink gives the free pages back to the disk, and empties the log, which has older copies of them.
func (s *Store) shrink() error {
	for {
		var free int
		if err := s.writer.QueryRow("PRAGMA freelist_count").Scan(&free); err != nil {
			return err
		}
		if free == 0 {
			return s.emptyLog()
		}
		// Pages move through the log, so a full disk takes them in small steps.
		spare, err := s.spareBytes()
		if err != nil {
			return err
		}
		pages := spare / pageBytes / 4
		if pages < logPages {
			s.spendReserve()
			pages = logPages / 8
			_ = s.emptyLog() // it may need the room that this step makes
		}
		_, err = s.writer.Exec(fmt.Sprintf("PRAGMA incremental_vacuum(%d)", min(pages, int64(free))))
		if code(err) == codes.SQLITE_FULL {
			return errors.New("it is deleted, but the disk is too full to overwrite its text, which stays in the database's file until the next deletion")
		}
		if err != nil {
			return err
		}
	}
}

func (s *Store) emptyLog() error {
	var busy, frames, moved int
	if err := s.writer.QueryRow("PRAGMA wal_checkpoint(truncate)").Scan(&busy, &frames, &moved); err != nil {
		return err
	}
	if busy != 0 {
		return errors.New("it is deleted, but another program is reading the database, so a copy stays in its log until the next deletion")
	}
	return nil
}
