package study

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"hash/maphash"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/gofrs/flock"

	"kvlab/engine/experiment"
)

// The log is JSON Lines: a header, then one checksummed entry a line.
const (
	logName    = "log.jsonl"
	logFormat  = "kvlab-study-log"
	logVersion = 1
)

type logHeader struct {
	Format  string `json:"format"`
	Version int    `json:"version"`
}

type logEntry struct {
	Key   string          `json:"key"`
	CRC   uint32          `json:"crc"`
	Value json.RawMessage `json:"value"`
}

func (e logEntry) checksum() uint32 {
	return crc32.Update(crc32.ChecksumIEEE([]byte(e.Key)), crc32.IEEETable, e.Value)
}

// place locates a line of the log. earlier is 1 + the index of the place before
// it in its key's list, or 0.
type place struct {
	offset  int64
	size    uint32
	earlier uint32
}

// Folder is a Store in an append-only file, and the home of a study's exported
// files. It holds some 40 bytes a value in memory. One process at a time can have it open.
type Folder struct {
	dir  string
	lock *flock.Flock

	mu      sync.RWMutex
	file    *os.File
	end     int64
	seed    maphash.Seed
	newest  map[uint64]uint32
	places  []place
	damaged int
}

// OpenFolder opens the results in dir, which it creates if need be. A line that
// a crash left unfinished is dropped.
func OpenFolder(dir string) (*Folder, error) {
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return nil, experiment.Invalidf("cannot keep results in %s: %v; name a folder that can be written", dir, err)
	}
	// The lock has a file of its own, as Windows bars others from reading a locked one.
	// An error means a file system without locks, on which a study must still run.
	lock := flock.New(filepath.Join(dir, ".lock"), flock.SetFlag(os.O_RDWR|os.O_CREATE))
	if locked, err := lock.TryLock(); !locked && err == nil {
		return nil, fmt.Errorf("another study is using %s; wait for it, or name another folder", dir)
	}
	file, err := os.OpenFile(filepath.Join(dir, logName), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	f := &Folder{dir: dir, lock: lock, file: file, seed: maphash.MakeSeed(), newest: map[uint64]uint32{}}
	if err := f.scan(); err != nil {
		return nil, errors.Join(err, file.Close(), lock.Close())
	}
	return f, nil
}

// IsFolder reports whether a study has kept results in dir.
func IsFolder(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, logName))
	return err == nil
}

func (f *Folder) scan() error {
	header, _ := json.Marshal(logHeader{logFormat, logVersion}) // two plain fields always encode
	r := bufio.NewReader(f.file)
	line, err := r.ReadBytes('\n')
	if errors.Is(err, io.EOF) && bytes.HasPrefix(header, line) {
		return errors.Join(f.write(append(header, '\n')), f.file.Sync())
	}
	if err := f.checkHeader(line); err != nil {
		return err
	}
	for f.end = int64(len(line)); ; f.end += int64(len(line)) {
		line, err = r.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			return f.file.Truncate(f.end)
		} else if err != nil {
			return err
		}
		if entry, ok := parseEntry(line); ok {
			f.index(entry.Key, f.end, len(line))
		} else {
			f.damaged++
		}
	}
}

func (f *Folder) checkHeader(line []byte) error {
	var h logHeader
	switch err := json.Unmarshal(line, &h); {
	case err != nil || h.Format != logFormat:
		return experiment.Invalidf("%s is not a study's log; move it away, or name another folder", f.file.Name())
	case h.Version != logVersion:
		return experiment.Invalidf("%s has version %d and this kvlab reads version %d; upgrade kvlab, or name another folder",
			f.file.Name(), h.Version, logVersion)
	}
	return nil
}

func parseEntry(line []byte) (e logEntry, ok bool) {
	ok = json.Unmarshal(line, &e) == nil && e.Value != nil && e.CRC == e.checksum()
	return e, ok
}

func (f *Folder) index(key string, offset int64, size int) {
	h := maphash.String(f.seed, key)
	f.places = append(f.places, place{offset: offset, size: uint32(size), earlier: f.newest[h]})
	f.newest[h] = uint32(len(f.places))
}

// write leaves no part of a line behind when the disk is full.
func (f *Folder) write(line []byte) error {
	if _, err := f.file.WriteAt(line, f.end); err != nil {
		return errors.Join(fmt.Errorf("save a result: %w", err), f.file.Truncate(f.end))
	}
	f.end += int64(len(line))
	return nil
}

// Append implements Store.
func (f *Folder) Append(key string, value json.RawMessage) error {
	if err := f.append(key, value); err != nil {
		return err
	}
	return f.file.Sync()
}

func (f *Folder) append(key string, value json.RawMessage) error {
	entry := logEntry{Key: key}
	var err error
	// The checksum must cover the bytes as the encoder will write them.
	if entry.Value, err = json.Marshal(value); err != nil {
		return err
	}
	entry.CRC = entry.checksum()
	line, err := json.Marshal(entry)
	if err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	offset := f.end
	if err := f.write(append(line, '\n')); err != nil {
		return err
	}
	f.index(key, offset, len(line)+1)
	return nil
}

// Lookup implements Store.
func (f *Folder) Lookup(key string) ([]json.RawMessage, error) {
	f.mu.RLock()
	defer f.mu.RUnlock()
	var values []json.RawMessage
	for i := f.newest[maphash.String(f.seed, key)]; i > 0; i = f.places[i-1].earlier {
		entry, err := f.read(f.places[i-1])
		if err != nil {
			return nil, err
		}
		if entry.Key == key {
			values = append(values, entry.Value)
		}
	}
	slices.Reverse(values)
	return values, nil
}

func (f *Folder) read(p place) (logEntry, error) {
	line := make([]byte, p.size)
	if _, err := f.file.ReadAt(line, p.offset); err != nil {
		return logEntry{}, err
	}
	entry, ok := parseEntry(line)
	if !ok {
		return entry, fmt.Errorf("%s changed at byte %d while it was open; run the study again", f.file.Name(), p.offset)
	}
	return entry, nil
}

// Damaged counts the lines that failed their checksum. What they held is computed again.
func (f *Folder) Damaged() int { return f.damaged }

// Merge adds what another folder holds and this one lacks. It refuses results of
// other weights or numerics, and changes nothing in the other folder.
func (f *Folder) Merge(dir string) (err error) {
	info, err := os.Stat(filepath.Join(dir, logName))
	if err != nil {
		return experiment.Invalidf("%s holds no %s; name the folder that a shard wrote", dir, logName)
	}
	if own, err := f.file.Stat(); err != nil || os.SameFile(info, own) {
		return err
	}
	other, err := OpenFolder(dir)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, other.Close()) }()
	if err := sameEngine(f, other); err != nil {
		return fmt.Errorf("cannot merge %s: %w", dir, err)
	}
	for _, p := range other.places {
		entry, err := other.read(p)
		if err != nil {
			return err
		}
		have, err := f.Lookup(entry.Key)
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(have, func(v json.RawMessage) bool { return bytes.Equal(v, entry.Value) }) {
			if err := f.append(entry.Key, entry.Value); err != nil {
				return err
			}
		}
	}
	return f.file.Sync()
}

// Close lets another process open the folder.
func (f *Folder) Close() error { return errors.Join(f.file.Close(), f.lock.Close()) }

// replace writes a file of the folder so that a reader sees the old one or the whole new one.
func (f *Folder) replace(name string, write func(io.Writer) error) error {
	path := filepath.Join(f.dir, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return err
	}
	file, err := os.OpenFile(path+".part", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	w := bufio.NewWriter(file)
	if err := errors.Join(write(w), w.Flush(), file.Sync(), file.Close()); err != nil {
		return errors.Join(fmt.Errorf("write %s: %w", path, err), os.Remove(file.Name()))
	}
	return os.Rename(file.Name(), path)
}
