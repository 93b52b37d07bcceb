package store

import (
	"database/sql/driver"
	"errors"
	"hash/crc32"

	"modernc.org/sqlite"
	codes "modernc.org/sqlite/lib"

	"kvlab/server/protocol"
)

// ErrDamaged is the error for stored bytes that are not those that were written.
var ErrDamaged = protocol.Problemf(protocol.CodeFailed, "the stored run is damaged on the server's disk; run it again, which also mends its links")

// SQLite does not notice a changed bit inside a value, so each part and item has a checksum.
func checksum(name string, data []byte) int64 {
	return int64(crc32.Update(crc32.ChecksumIEEE([]byte(name)), crc32.IEEETable, data))
}

// A migration calls checksum from SQL.
func init() {
	sqlite.MustRegisterDeterministicScalarFunction("checksum", 2, func(_ *sqlite.FunctionContext, args []driver.Value) (driver.Value, error) {
		name, _ := args[0].(string)
		data, _ := args[1].([]byte)
		return checksum(name, data), nil
	})
}

// readPart gives a part as it was written, ErrNotFound or ErrDamaged.
func (s *Store) readPart(id RunID, name string) ([]byte, error) {
	var sum int64
	var data []byte
	err := s.reader.QueryRow("SELECT sum, data FROM sums LEFT JOIN parts USING (run, name) WHERE run = ? AND name = ?", id, name).Scan(&sum, &data)
	if code(err) == codes.SQLITE_CORRUPT || err == nil && sum != checksum(name, data) {
		return nil, ErrDamaged
	}
	if err != nil {
		return nil, notFound(err)
	}
	// A part that was damaged before it had a checksum is usually caught here.
	if data, err = inflate(data); err != nil {
		return nil, ErrDamaged
	}
	return data, nil
}

// Verify reads all of a run, and gives ErrDamaged unless it is as it was written.
func (s *Store) Verify(id RunID) error {
	names, err := query(s, column[string], "SELECT name FROM sums WHERE run = ?1 UNION SELECT name FROM parts WHERE run = ?1", id)
	if err != nil {
		return err
	}
	for _, name := range names {
		_, err := s.readPart(id, name)
		if errors.Is(err, ErrNotFound) {
			return ErrDamaged
		}
		if err != nil {
			return err
		}
	}
	return nil
}
