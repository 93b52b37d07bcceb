package server

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	"kvlab/engine/experiment"
	"kvlab/notebooks"
	"kvlab/server/protocol"
)

const (
	notebookSuffix   = ".md"
	maxNotebookName  = 200
	unfinishedSaving = ".kvlab-saving"
)

// notebookFolder is a folder of notebook files, with the shipped ones behind it.
type notebookFolder struct {
	dir string
	// mu makes a check of a file and its change one act, as far as clients go.
	mu sync.Mutex
}

// notebookFile turns a client's name into that of a file directly in the folder, on any system.
func notebookFile(name string) (string, error) {
	stem := strings.TrimSpace(name)
	if strings.EqualFold(filepath.Ext(stem), notebookSuffix) {
		stem = stem[:len(stem)-len(notebookSuffix)]
	}
	if !isPlainName(stem) {
		return "", experiment.Invalidf(`%.60q cannot name a notebook; use up to %d bytes, with no dot first and none of / \ : * ? " < > |`, name, maxNotebookName)
	}
	return stem + notebookSuffix, nil
}

// isPlainName reports whether every system takes a name for that of a visible file directly in a folder.
func isPlainName(name string) bool {
	odd := func(r rune) bool { return unicode.IsControl(r) || strings.ContainsRune(`/\:*?"<>|`, r) }
	return name != "" && name[0] != '.' && len(name) <= maxNotebookName && utf8.ValidString(name) && !strings.ContainsFunc(name, odd) && filepath.IsLocal(name)
}

func (s *notebookFolder) path(file string) string { return filepath.Join(s.dir, file) }

func (s *notebookFolder) list() ([]protocol.Notebook, error) {
	own, err := os.ReadDir(s.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	shipped, err := fs.ReadDir(notebooks.Shipped(), ".")
	if err != nil {
		return nil, err
	}
	list, seen := []protocol.Notebook{}, map[string]bool{}
	for _, entry := range slices.Concat(own, shipped) {
		if file, err := notebookFile(entry.Name()); err != nil || file != entry.Name() || seen[file] || entry.IsDir() {
			continue
		}
		// One that cannot be read is listed all the same; opening it says why.
		n, _ := s.read(entry.Name())
		n.Name, n.Text, seen[entry.Name()] = entry.Name(), "", true
		list = append(list, n)
	}
	return list, nil
}

func (s *notebookFolder) read(name string) (n protocol.Notebook, err error) {
	if n.Name, err = notebookFile(name); err != nil {
		return n, err
	}
	// OpenInRoot follows no symbolic link out of the folder.
	var file fs.File
	if file, err = os.OpenInRoot(s.dir, n.Name); errors.Is(err, fs.ErrNotExist) {
		file, err = notebooks.Shipped().Open(n.Name)
		n.Shipped = true
	}
	if errors.Is(err, fs.ErrNotExist) {
		return n, protocol.Problemf(protocol.CodeNotFound, "there is no notebook %q; it may have been renamed or deleted", n.Name)
	} else if err != nil {
		return n, protocol.Problemf(protocol.CodeForbidden, "the notebook %q cannot be opened (%v); put a readable file in its place", n.Name, errors.Unwrap(err))
	}
	defer file.Close()
	if info, err := file.Stat(); err == nil {
		n.Modified = info.ModTime().UTC()
	}
	data, err := io.ReadAll(io.LimitReader(file, notebooks.MaxBytes+1))
	if err != nil {
		return n, err
	}
	return described(n, string(data))
}

// described refuses what could not be opened again.
func described(n protocol.Notebook, text string) (protocol.Notebook, error) {
	parsed, err := notebooks.Parse([]byte(text))
	if err != nil {
		return n, err
	}
	n.Title, n.Text, n.Version = shorten(parsed.Title()), text, digest(text)
	return n, nil
}

func (s *notebookFolder) taken(file string) bool {
	_, own := os.Lstat(s.path(file))
	_, shipped := fs.Stat(notebooks.Shipped(), file)
	return own == nil || shipped == nil
}

func (s *notebookFolder) create(_ string, body protocol.Notebook) (protocol.Notebook, error) {
	file, err := notebookFile(cmp.Or(body.Name, "Untitled"))
	if err != nil {
		return body, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for stem, n := strings.TrimSuffix(file, notebookSuffix), 2; s.taken(file); n++ {
		file = fmt.Sprintf("%s %d%s", stem, n, notebookSuffix)
	}
	return s.write(file, body.Text, func() error { return nil })
}

func (s *notebookFolder) save(name string, body protocol.Notebook) (protocol.Notebook, error) {
	file, err := notebookFile(name)
	if err != nil {
		return body, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	saved, err := s.write(file, body.Text, func() error {
		// A save that is sent again, because its answer was lost, is no conflict.
		now, err := s.read(file)
		if err == nil && now.Version != body.Version && now.Text != body.Text {
			err = protocol.Problemf(protocol.CodeConflict, "%q has changed on disk or in another tab, so this was not saved; reload it, or save a copy", file)
		}
		return err
	})
	saved.Text = ""
	return saved, err
}

// write leaves the old file or the whole new one, whenever the process dies. It asks
// allow at the last moment, which leaves an editor the least time to slip in.
func (s *notebookFolder) write(file, text string, allow func() error) (protocol.Notebook, error) {
	if _, err := notebookFile(file); err != nil {
		return protocol.Notebook{}, err
	}
	n, err := described(protocol.Notebook{Name: file}, text)
	if err != nil {
		return n, err
	}
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return n, err
	}
	mode := fs.FileMode(0o600)
	if info, err := os.Stat(s.path(file)); err == nil {
		mode = info.Mode().Perm()
	}
	draft := s.path(unfinishedSaving)
	_ = os.Remove(draft) // a crash may have left one
	f, err := os.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return n, err
	}
	defer func() { _ = os.Remove(draft) }() // it is gone after the rename
	_, err = f.WriteString(text)
	if err := cmp.Or(err, f.Sync(), f.Close(), allow()); err != nil {
		return n, err
	}
	if info, err := os.Stat(draft); err == nil {
		n.Modified = info.ModTime().UTC()
	}
	return n, s.move(unfinishedSaving, file)
}

func (s *notebookFolder) move(from, to string) error {
	if err := os.Rename(s.path(from), s.path(to)); err != nil {
		return err
	}
	// This makes the new name outlast a power cut, on systems that can sync a folder.
	if dir, err := os.Open(s.dir); err == nil {
		_ = errors.Join(dir.Sync(), dir.Close())
	}
	return nil
}

func (s *notebookFolder) rename(name string, body protocol.Notebook) (protocol.Notebook, error) {
	file, err := notebookFile(body.Name)
	if err != nil {
		return body, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	n, err := s.read(name)
	switch {
	case err != nil || n.Name == file:
		return n, err
	case body.Version != "" && body.Version != n.Version:
		return n, changedElsewhere(n.Name, "renamed")
	case s.taken(file) && !s.sameFile(n.Name, file):
		return n, protocol.Problemf(protocol.CodeConflict, "there is a notebook %q already; choose another name", file)
	case n.Shipped:
		return s.write(file, n.Text, func() error { return nil })
	}
	from := n.Name
	n.Name = file
	return n, s.move(from, file)
}

// sameFile is true of names that differ in letter case, on systems that ignore it.
func (s *notebookFolder) sameFile(a, b string) bool {
	first, errA := os.Lstat(s.path(a))
	second, errB := os.Lstat(s.path(b))
	return errA == nil && errB == nil && os.SameFile(first, second)
}

func changedElsewhere(file, undone string) error {
	return protocol.Problemf(protocol.CodeConflict, "%q has changed on disk or in another tab, so it was not %s; look at the change, and try again", file, undone)
}

// remove deletes a file, if it has the version or none is given.
func (s *notebookFolder) remove(name, version string) error {
	file, err := notebookFile(name)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	// A file that cannot be read is not the one that the client has seen.
	if now, _ := s.read(file); version != "" && now.Version != version && s.taken(file) {
		return changedElsewhere(file, "deleted")
	}
	if err := os.Remove(s.path(file)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if _, err := s.read(file); err != nil {
		return err
	}
	return protocol.Problemf(protocol.CodeForbidden, "%q comes with kvlab and cannot be deleted", file)
}
