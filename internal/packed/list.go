package packed

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"
)

const (
	partSuffix = ".part"
	// keepUnused is how long a copy outlives its last use, and keepPart how long a file
	// that is being written may lie still.
	keepUnused = 30 * 24 * time.Hour
	keepPart   = 10 * time.Minute
)

// Copy describes a file. One that is half-written or has lost its label has no Folder and Layout.
type Copy struct {
	Path   string    `json:"path"`
	Folder string    `json:"folder"`
	Layout string    `json:"layout"`
	Bytes  int64     `json:"bytes"`
	Used   time.Time `json:"used"`
}

// List gives the copies, and passes over any other file in their folder.
func List() ([]Copy, error) {
	copies, dir := []Copy{}, Dir()
	entries, err := os.ReadDir(dir)
	if dir == "" || errors.Is(err, fs.ErrNotExist) {
		return copies, nil
	}
	for _, entry := range entries {
		info, err := entry.Info()
		if err != nil || !info.Mode().IsRegular() || !strings.HasSuffix(strings.TrimSuffix(entry.Name(), partSuffix), suffix) {
			continue
		}
		c := Copy{Path: filepath.Join(dir, entry.Name()), Bytes: info.Size(), Used: info.ModTime()}
		if f, err := os.Open(c.Path); err == nil {
			l, _, _ := readLabel(f) // Without a label, the copy has no names.
			c.Folder, c.Layout = l.Folder, l.Layout
			_ = f.Close()
		}
		copies = append(copies, c)
	}
	return copies, err
}

// prune removes the copies that nobody will map again.
func prune() {
	copies, _ := List() // What cannot be listed stays.
	for _, c := range copies {
		_, err := os.Stat(c.Folder)
		orphan := errors.Is(err, fs.ErrNotExist)
		keep := keepUnused
		switch {
		case strings.HasSuffix(c.Path, partSuffix):
			keep = keepPart
		case orphan && c.Folder != "":
			keep = 0
		}
		if time.Since(c.Used) >= keep {
			_ = os.Remove(c.Path) // The next save tries again.
		}
	}
}
