// Package packed keeps weights on disk as the CPU's kernels read them, so that a later
// start maps them and packs nothing. It is only a cache: a copy that is missing,
// damaged or outdated is a miss, and one that cannot be written is not kept.
//
// A file is the weights, then a JSON label, then the label's length in four bytes.
// The weights come first so that they are aligned to huge pages.
package packed

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/edsrzf/mmap-go"
	"github.com/zeebo/xxh3"
	"golang.org/x/sync/errgroup"
)

// Variable names the environment variable that moves the folder, or with "off" keeps no copies.
const Variable = "KVLAB_PACKED"

const (
	version = 1
	suffix  = ".packed"
	// sumBytes is how much of the weights one checksum covers.
	sumBytes = 32 << 20
	// maxLabelBytes is that of a terabyte of weights.
	maxLabelBytes = 1 << 20
)

// freeBytes is the room on a folder's disk. Only tests change it.
var freeBytes = systemFreeBytes

// Dir is the folder of the copies, or empty if none are kept.
func Dir() string {
	if dir := os.Getenv(Variable); strings.EqualFold(dir, "off") {
		return ""
	} else if dir != "" {
		return dir
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return ""
	}
	return filepath.Join(cache, "kvlab", "packed")
}

// Key names a copy. One with another Stamp replaces it.
type Key struct {
	// Folder is the checkpoint's, and Layout names the kernels and the number format.
	Folder string `json:"folder"`
	Layout string `json:"layout"`
	// Stamp differs whenever the weights may.
	Stamp string `json:"stamp"`
}

type label struct {
	Version int `json:"version"`
	Key
	Sums []uint64 `json:"sums"`
}

func (k Key) path(dir string) string {
	name := sha256.Sum256([]byte(k.Folder + "\n" + k.Layout))
	return filepath.Join(dir, fmt.Sprintf("%x%s", name[:12], suffix))
}

// readLabel also gives the size of the weights before it.
func readLabel(f *os.File) (l label, size int64, _ error) {
	info, err := f.Stat()
	if err != nil {
		return l, 0, err
	}
	var tail [4]byte
	if _, err := f.ReadAt(tail[:], info.Size()-4); err != nil {
		return l, 0, err
	}
	length := int64(binary.LittleEndian.Uint32(tail[:]))
	size = info.Size() - 4 - length
	if length > maxLabelBytes || size < 0 {
		return l, 0, errors.New("the file has no label")
	}
	text := make([]byte, length)
	if _, err := f.ReadAt(text, size); err != nil {
		return l, 0, err
	}
	err = json.Unmarshal(text, &l)
	return l, size, err
}

// checksums reads all the weights, which also brings a mapped file into memory.
// Every start waits for it, and XXH3 keeps up with memory where a CRC does not.
func checksums(weights []byte, threads int) []uint64 {
	sums := make([]uint64, (len(weights)+sumBytes-1)/sumBytes)
	var group errgroup.Group
	group.SetLimit(threads)
	for i := range sums {
		group.Go(func() error {
			sums[i] = xxh3.Hash(weights[i*sumBytes : min((i+1)*sumBytes, len(weights))])
			return nil
		})
	}
	_ = group.Wait() // No task fails.
	return sums
}

// Map gives a sound copy of so many bytes, read-only, or nil. Advise sees the mapping
// before any of it is read.
func Map(key Key, size, threads int, advise func([]byte)) mmap.MMap {
	dir := Dir()
	if dir == "" {
		return nil
	}
	f, err := os.Open(key.path(dir))
	if err != nil {
		return nil
	}
	defer f.Close()
	l, stored, err := readLabel(f)
	if err != nil || l.Version != version || l.Key != key || stored != int64(size) {
		return nil
	}
	weights, err := mmap.MapRegion(f, size, mmap.RDONLY, 0, 0)
	if err != nil {
		return nil
	}
	advise(weights)
	if !slices.Equal(checksums(weights, threads), l.Sums) {
		_ = weights.Unmap() // It was just mapped.
		return nil
	}
	_ = os.Chtimes(f.Name(), time.Time{}, time.Now()) // A folder that is read-only is never pruned either.
	return weights
}

// Save keeps a copy if it can, and if that leaves half of the disk's free space to results
// and other programs. The file gets its name once it is whole, and is not synced: what
// a crash leaves of it fails the checksums.
func Save(key Key, weights []byte, threads int) {
	dir := Dir()
	if dir == "" || os.MkdirAll(dir, 0o755) != nil {
		return
	}
	prune()
	if free, err := freeBytes(dir); err == nil && free < 2*uint64(len(weights)) {
		return
	}
	f, err := os.CreateTemp(dir, "*"+suffix+partSuffix)
	if err != nil {
		return
	}
	defer func() { _ = os.Remove(f.Name()) }() // It is gone if all went well.
	text, _ := json.Marshal(label{version, key, checksums(weights, threads)})
	_, weightsErr := f.Write(weights)
	_, labelErr := f.Write(binary.LittleEndian.AppendUint32(text, uint32(len(text))))
	if errors.Join(weightsErr, labelErr, f.Close()) == nil {
		_ = os.Rename(f.Name(), key.path(dir)) // Windows refuses while another process maps the old copy.
	}
}
