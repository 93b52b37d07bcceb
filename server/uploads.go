package server

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"kvlab/engine/experiment"
	"kvlab/server/protocol"
)

const (
	// uploadsFolder lies beside the notebooks, so that kvlab run finds a notebook's files too.
	uploadsFolder   = "kvlab-uploads"
	maxUploads      = 256
	maxUploadsBytes = 1 << 30
)

var uploadExtensions = []string{".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".parquet", ".txt"}

// uploadFolder holds the task files that clients have sent.
type uploadFolder struct {
	dir string
	// mu admits one upload at a time, so that the limits hold for unfinished ones too.
	mu sync.Mutex
}

func checkUploadName(name string) error {
	if !isPlainName(name) {
		return experiment.Invalidf(`%.60q cannot name a file; use up to %d bytes, with no dot first and none of / \ : * ? " < > |`, name, maxNotebookName)
	}
	if !slices.Contains(uploadExtensions, strings.ToLower(filepath.Ext(name))) {
		return experiment.Invalidf("%.60q is no task file; save it as one of %s", name, strings.Join(uploadExtensions, ", "))
	}
	return nil
}

// find follows no symbolic link.
func (u *uploadFolder) find(name string) (upload protocol.Upload, found bool) {
	if checkUploadName(name) != nil {
		return upload, false
	}
	info, err := os.Lstat(u.path(name))
	if err != nil || !info.Mode().IsRegular() {
		return upload, false
	}
	return protocol.Upload{Name: name, Path: uploadsFolder + "/" + name, Bytes: info.Size(), Modified: info.ModTime().UTC()}, true
}

func (u *uploadFolder) path(name string) string { return filepath.Join(u.dir, name) }

func errNoUpload(name string) error {
	return protocol.Problemf(protocol.CodeNotFound, "there is no uploaded file %.200q; it may have been deleted, so upload it again", name)
}

func (u *uploadFolder) list(*http.Request) ([]protocol.Upload, error) {
	entries, err := os.ReadDir(u.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	list := []protocol.Upload{}
	for _, entry := range entries {
		if upload, found := u.find(entry.Name()); found {
			list = append(list, upload)
		}
	}
	return list, nil
}

func (u *uploadFolder) add(r *http.Request) (upload protocol.Upload, err error) {
	name := arg(r)
	if err := cmp.Or(checkUploadName(name), os.MkdirAll(u.dir, 0o700)); err != nil {
		return upload, err
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	draft := u.path(unfinishedSaving)
	defer func() { _ = os.Remove(draft) }() // it is gone after the rename
	size, err := receive(draft, r.Body)
	if err != nil {
		return upload, err
	}
	name, same, err := u.nameFor(name, draft)
	if err == nil && !same {
		err = u.checkRoom(size)
	}
	if err == nil && !same {
		err = os.Rename(draft, u.path(name))
	}
	upload, _ = u.find(name)
	return upload, err
}

func receive(path string, body io.Reader) (size int64, err error) {
	_ = os.Remove(path) // a crash may have left one
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return 0, err
	}
	size, err = io.Copy(file, body)
	err = cmp.Or(err, file.Sync(), file.Close())
	if err == nil && size == 0 {
		err = experiment.Invalidf("the file is empty; upload one with a row for each item")
	}
	return size, err
}

// nameFor gives the first name that is free, or that has the same bytes as the draft.
func (u *uploadFolder) nameFor(wanted, draft string) (name string, same bool, err error) {
	content, err := fileDigest(draft)
	if err != nil {
		return "", false, err
	}
	extension := filepath.Ext(wanted)
	name = wanted
	for n := 2; ; n++ {
		if _, err := os.Lstat(u.path(name)); err != nil {
			return name, false, checkUploadName(name)
		}
		if _, found := u.find(name); found {
			if other, err := fileDigest(u.path(name)); err != nil || other == content {
				return name, true, err
			}
		}
		name = fmt.Sprintf("%s-%d%s", strings.TrimSuffix(wanted, extension), n, extension)
	}
}

func (u *uploadFolder) checkRoom(size int64) error {
	list, err := u.list(nil)
	for _, upload := range list {
		size += upload.Bytes
	}
	if len(list) >= maxUploads || size > maxUploadsBytes {
		return protocol.Problemf(protocol.CodeDiskFull, "this server keeps at most %d uploads, of %d MiB together; delete some", maxUploads, maxUploadsBytes>>20)
	}
	return err
}

func (u *uploadFolder) remove(r *http.Request) error {
	if _, found := u.find(arg(r)); !found {
		return errNoUpload(arg(r))
	}
	return os.Remove(u.path(arg(r)))
}

func fileDigest(path string) (sum [sha256.Size]byte, err error) {
	file, err := os.Open(path)
	if err != nil {
		return sum, err
	}
	defer file.Close()
	h := sha256.New()
	_, err = io.Copy(h, file)
	return [sha256.Size]byte(h.Sum(nil)), err
}
