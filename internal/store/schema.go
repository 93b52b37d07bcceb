package store

import (
	"errors"
	"fmt"

	"modernc.org/sqlite"
	codes "modernc.org/sqlite/lib"
)

// applicationID is "kvlb". It tells our file from another program's.
const applicationID = 0x6b766c62

// migrations[i] takes the schema from version i to i+1. Never edit one that has
// been released: add another, and a fixture for it.
var migrations = []string{`
CREATE TABLE runs (
	id      INTEGER PRIMARY KEY AUTOINCREMENT,
	kind    TEXT NOT NULL,
	state   TEXT NOT NULL,
	created INTEGER NOT NULL,          -- milliseconds since 1970
	model   TEXT NOT NULL,
	title   TEXT NOT NULL,
	key     TEXT NOT NULL DEFAULT '',  -- the engine's key, once an experiment is done
	code    TEXT NOT NULL DEFAULT '',  -- of a failure
	message TEXT NOT NULL DEFAULT ''
) STRICT;
CREATE INDEX runs_key ON runs (key);

CREATE TABLE parts (
	run  INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
	name TEXT NOT NULL,                -- as in package recording, or "run" for the rest as JSON
	data BLOB NOT NULL,                -- deflated
	UNIQUE (run, name)
) STRICT;

CREATE TABLE links (
	id      TEXT PRIMARY KEY,
	created INTEGER NOT NULL,
	run     INTEGER REFERENCES runs ON DELETE CASCADE,  -- NULL for a notebook
	shared  INTEGER NOT NULL,          -- each run has one or more links that are not shared
	asked   TEXT NOT NULL DEFAULT '',  -- for those, the digest of what the client asked for
	parent  TEXT REFERENCES links ON DELETE CASCADE,    -- the notebook of a cell
	cell    INTEGER NOT NULL DEFAULT 0,                 -- a cell's index, or a notebook's count
	name    TEXT NOT NULL DEFAULT '',
	text    TEXT NOT NULL DEFAULT ''
) STRICT;
CREATE INDEX links_run ON links (run);
CREATE INDEX links_asked ON links (asked);
CREATE INDEX links_parent ON links (parent);

-- Studies share what they compute. An item lives as long as a study that used it.
CREATE TABLE items (key TEXT NOT NULL, value BLOB NOT NULL) STRICT;
CREATE INDEX items_key ON items (key);
CREATE TABLE uses (
	run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
	key TEXT NOT NULL,
	PRIMARY KEY (run, key)
) STRICT, WITHOUT ROWID;
CREATE INDEX uses_key ON uses (key);
`, `
-- The checksums of parts have a table of their own, so that a lost part is noticed too.
CREATE TABLE sums (
	run  INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
	name TEXT NOT NULL,
	sum  INTEGER NOT NULL,
	PRIMARY KEY (run, name)
) STRICT, WITHOUT ROWID;
INSERT INTO sums SELECT run, name, checksum(name, data) FROM parts;

ALTER TABLE items ADD COLUMN sum INTEGER NOT NULL DEFAULT 0;
UPDATE items SET sum = checksum(key, value);

-- The watch over each served certificate.
CREATE TABLE audits (
	name        TEXT NOT NULL,
	certificate TEXT NOT NULL,  -- its digest
	state       TEXT NOT NULL,  -- an Audit as JSON
	PRIMARY KEY (name, certificate)
) STRICT, WITHOUT ROWID;
CREATE TABLE disagreements (
	name TEXT NOT NULL,
	link TEXT PRIMARY KEY REFERENCES links ON DELETE CASCADE ON UPDATE CASCADE
) STRICT;
`}

func (s *Store) migrate(steps []string) error {
	var application, version, tables int
	err := s.writer.QueryRow(`SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
		FROM pragma_application_id, pragma_user_version`).Scan(&application, &version, &tables)
	switch e, _ := errors.AsType[*sqlite.Error](err); {
	case e != nil && e.Code() == codes.SQLITE_IOERR_SHMSIZE:
		return errors.New("its disk is too full to open the database, which is unharmed; free a few MB of other files")
	case err != nil:
		return fmt.Errorf("%s cannot be read (%w); move it away, or name another folder", File, err)
	case tables > 0 && application != applicationID:
		return errors.New(File + " is another program's database; move it away, or name another folder")
	case version > len(steps):
		return fmt.Errorf("%s has version %d and this kvlab reads up to %d; upgrade kvlab, or name another folder", File, version, len(steps))
	case version == len(steps):
		return nil
	}
	if _, err := s.writer.Exec(fmt.Sprintf("PRAGMA page_size = %d; PRAGMA auto_vacuum = incremental", pageBytes)); err != nil {
		return err
	}
	return s.update(func(t *tx) {
		t.scan(&version, "PRAGMA user_version") // another process may have been quicker
		for ; version < len(steps); version++ {
			t.exec(steps[version])
		}
		t.exec(fmt.Sprintf("PRAGMA application_id = %d; PRAGMA user_version = %d", applicationID, version))
	})
}
