// Package store keeps runs, their recordings, the items of studies and links in one
// SQLite file. When a method returns without error, what it wrote is on disk; when
// it fails, it has changed nothing. Several processes may have the file open.
package store

import (
	"bytes"
	"compress/flate"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/shirou/gopsutil/v4/disk"
	"modernc.org/sqlite"
	codes "modernc.org/sqlite/lib"

	"kvlab/server/protocol"
)

// File is the database's name in the data folder.
const File = "kvlab.db"

const pageBytes = 4096

// ErrNotFound is the error for a link or a run that does not exist.
var ErrNotFound = protocol.Problemf(protocol.CodeNotFound, "there is no such link; it may have been revoked, or its run deleted")

// Store is safe for concurrent use.
type Store struct {
	dir string
	// SQLite has one writer at a time, so writers queue for one connection and never time out on each other.
	writer, reader *sql.DB
	lock           *sql.DB
}

// DefaultDir is the data folder where none is named.
func DefaultDir() (string, error) {
	if dir := os.Getenv("XDG_DATA_HOME"); filepath.IsAbs(dir) {
		return filepath.Join(dir, "kvlab"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("there is no default data folder (%w); name one with --data", err)
	}
	return filepath.Join(home, ".local", "share", "kvlab"), nil
}

// Open creates or migrates the database in dir. It will not grow past maxBytes, unless that is 0.
func Open(dir string, maxBytes int64) (*Store, error) {
	s := &Store{dir: dir}
	if err := s.open(maxBytes); err != nil {
		return nil, errors.Join(fmt.Errorf("cannot use the data folder %s: %w", dir, err), s.Close())
	}
	return s, nil
}

func (s *Store) open(maxBytes int64) (err error) {
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return err
	}
	// On macOS, only fullfsync gets bytes past the drive's own cache.
	pragmas := []string{"busy_timeout(10000)", "foreign_keys(1)", "synchronous(full)", "fullfsync(1)", "secure_delete(1)",
		"journal_size_limit(8388608)", fmt.Sprintf("wal_autocheckpoint(%d)", logPages)}
	usage, err := disk.Usage(s.dir)
	if err != nil {
		return err
	}
	if usage.Free < logPages*pageBytes {
		s.spendReserve() // opening takes a little room, and is the way to deleting
	}
	if maxBytes > 0 {
		pragmas = append(pragmas, fmt.Sprintf("max_page_count(%d)", max(1, maxBytes/pageBytes)))
	}
	if s.writer, err = s.connect(File, 1, pragmas...); err != nil {
		return err
	}
	if err := s.migrate(migrations); err != nil {
		return err
	}
	if _, err := s.writer.Exec("PRAGMA journal_mode = " + journalMode(s.fileSystem(usage))); err != nil {
		return err
	}
	if _, err := s.spareBytes(); err != nil {
		return err
	}
	s.reader, err = s.connect(File, 4, "busy_timeout(10000)", "query_only(1)")
	return err
}

func (s *Store) connect(name string, connections int, pragmas ...string) (*sql.DB, error) {
	path, err := filepath.Abs(filepath.Join(s.dir, name))
	if err != nil {
		return nil, err
	}
	// Prompts are private, and SQLite would let all users read a file that it creates.
	if file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL, 0o600); err == nil {
		_ = file.Close() // nothing was written
	}
	address := url.URL{Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(path), "/"),
		RawQuery: url.Values{"_pragma": pragmas, "_txlock": {"immediate"}}.Encode()}
	db, err := sql.Open("sqlite", address.String())
	if err == nil {
		db.SetMaxOpenConns(connections)
		db.SetMaxIdleConns(connections)
	}
	return db, err
}

// Claim makes this process the folder's only server until Close, and marks as
// failed the runs that an earlier one left unfinished.
func (s *Store) Claim(cutShort *protocol.Problem) (err error) {
	// SQLite's own locks work on every system, and end with the process.
	if s.lock, err = s.connect("server.lock", 1, "locking_mode(exclusive)", "journal_mode(off)"); err != nil {
		return err
	}
	if _, err := s.lock.Exec("BEGIN EXCLUSIVE; COMMIT"); code(err) == codes.SQLITE_BUSY {
		return fmt.Errorf("another kvlab is serving from %s; stop it, or name another folder with --data", s.dir)
	} else if err != nil {
		return err
	}
	err = s.exec("UPDATE runs SET state = ?, code = ?, message = ? WHERE state = ?",
		protocol.StateFailed, cutShort.Code, cutShort.Message, protocol.StateRunning)
	if errors.Is(err, errFull) {
		return nil // the server must start, so that runs can be deleted
	}
	return err
}

// Close closes the database.
func (s *Store) Close() (err error) {
	for _, db := range []*sql.DB{s.reader, s.writer, s.lock} {
		if db != nil {
			err = errors.Join(err, db.Close())
		}
	}
	return err
}

// Bytes is the size of the pages in use.
func (s *Store) Bytes() (n int64, err error) {
	err = s.reader.QueryRow(`SELECT (page_count - freelist_count) * page_size
		FROM pragma_page_count, pragma_freelist_count, pragma_page_size`).Scan(&n)
	return n, err
}

var errFull = protocol.Problemf(protocol.CodeDiskFull,
	"the server's disk or its limit on stored bytes is full, so this was not saved; free some space with kvlab runs prune, or raise --max-stored")

func code(err error) int {
	if e, ok := errors.AsType[*sqlite.Error](err); ok {
		return e.Code() & 0xff
	}
	return 0
}

// tx is a transaction that remembers its first error, and does nothing after it.
type tx struct {
	sql *sql.Tx
	err error
}

// exec returns the number of rows changed.
func (t *tx) exec(query string, args ...any) (rows int64) {
	if t.err != nil {
		return 0
	}
	var result sql.Result
	if result, t.err = t.sql.Exec(query, args...); t.err == nil {
		rows, t.err = result.RowsAffected()
	}
	return rows
}

// must is exec for a statement that finds nothing only if its run or link is gone.
func (t *tx) must(query string, args ...any) {
	if t.exec(query, args...) == 0 && t.err == nil {
		t.err = ErrNotFound
	}
}

func (t *tx) scan(into any, query string, args ...any) {
	if t.err == nil {
		t.err = notFound(t.sql.QueryRow(query, args...).Scan(into))
	}
}

func notFound(err error) error {
	if errors.Is(err, sql.ErrNoRows) {
		return ErrNotFound
	}
	return err
}

func (s *Store) update(change func(*tx)) error {
	var t tx
	if t.sql, t.err = s.writer.Begin(); t.err == nil {
		defer func() { _ = t.sql.Rollback() }() // does nothing after a commit
		change(&t)
		if t.err == nil {
			t.err = t.sql.Commit()
		}
	}
	if code(t.err) == codes.SQLITE_FULL {
		return errFull
	}
	return t.err
}

func (s *Store) exec(query string, args ...any) error {
	return s.update(func(t *tx) { t.exec(query, args...) })
}

// query gives one value for each row; fields says where the columns go.
func query[T any](s *Store, fields func(*T) []any, text string, args ...any) ([]T, error) {
	rows, err := s.reader.Query(text, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	values := []T{}
	for rows.Next() {
		var v T
		if err := rows.Scan(fields(&v)...); err != nil {
			return nil, err
		}
		values = append(values, v)
	}
	return values, rows.Err()
}

func column[T any](v *T) []any { return []any{v} }

var deflaters = sync.Pool{New: func() any {
	w, _ := flate.NewWriter(nil, flate.BestSpeed) // the level is valid
	return w
}}

func deflate(data []byte) []byte {
	var out bytes.Buffer
	w := deflaters.Get().(*flate.Writer)
	defer deflaters.Put(w)
	w.Reset(&out)
	_, _ = w.Write(data) // a buffer takes everything
	_ = w.Close()
	return out.Bytes()
}

func inflate(data []byte) ([]byte, error) { return io.ReadAll(flate.NewReader(bytes.NewReader(data))) }
