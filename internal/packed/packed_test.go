package packed

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"
)

var weights = bytes.Repeat([]byte("weights "), 1000)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func hit(t testing.TB, key Key) bool {
	t.Helper()
	mapped := Map(key, len(weights), 2, func([]byte) {})
	if mapped == nil {
		return false
	}
	if !bytes.Equal(mapped, weights) {
		t.Error("the copy has other weights")
	}
	must(t, mapped.Unmap())
	return true
}

func TestSpoiltCopyIsAMissAndIsReplaced(t *testing.T) {
	t.Setenv(Variable, t.TempDir())
	key := Key{t.TempDir(), "avx2", "first"}
	for name, spoil := range map[string]func([]byte) []byte{
		"a flipped bit":  func(b []byte) []byte { b[4000] ^= 1; return b },
		"cut short":      func(b []byte) []byte { return b[:len(b)/2] },
		"a missing part": func(b []byte) []byte { return b[8:] },
		"empty":          func([]byte) []byte { return nil },
		"zeros":          func(b []byte) []byte { return make([]byte, len(b)) },
		"a later format": func(b []byte) []byte { return bytes.Replace(b, []byte(`"version":1`), []byte(`"version":2`), 1) },
		"other weights":  func(b []byte) []byte { return bytes.Replace(b, []byte("first"), []byte("older"), 1) },
	} {
		Save(key, weights, 2)
		if !hit(t, key) {
			t.Fatalf("before %s: a saved copy is missed", name)
		}
		file, err := os.ReadFile(key.path(Dir()))
		must(t, err)
		must(t, os.WriteFile(key.path(Dir()), spoil(file), 0o600))
		if hit(t, key) {
			t.Errorf("%s: the copy is used", name)
		}
	}
}

func TestNoFolderIsNoError(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(file, nil, 0o600))
	for _, dir := range []string{"off", filepath.Join(file, "below")} {
		t.Setenv(Variable, dir)
		key := Key{t.TempDir(), "avx2", "first"}
		Save(key, weights, 1)
		if hit(t, key) {
			t.Errorf("with %s=%s a copy is kept", Variable, dir)
		}
	}
}

func TestACopyDoesNotFillTheDisk(t *testing.T) {
	t.Setenv(Variable, t.TempDir())
	if free, err := systemFreeBytes(Dir()); free == 0 && !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("the disk has no room, and the error is %v", err)
	}
	defer func() { freeBytes = systemFreeBytes }()
	key, enough := Key{t.TempDir(), "avx2", "first"}, 2*uint64(len(weights))
	for _, free := range []uint64{enough - 1, enough} {
		freeBytes = func(string) (uint64, error) { return free, nil }
		Save(key, weights, 1)
		if kept := hit(t, key); kept != (free == enough) {
			t.Errorf("with %d bytes free for %d, kept is %v", free, len(weights), kept)
		}
	}
}

func TestSavePrunes(t *testing.T) {
	t.Setenv(Variable, t.TempDir())
	folder, gone := t.TempDir(), t.TempDir()
	kept, unused, orphan, last := Key{folder, "kept", ""}, Key{folder, "unused", ""}, Key{gone, "orphan", ""}, Key{folder, "last", ""}
	for _, key := range []Key{kept, unused, orphan} {
		Save(key, weights, 1)
	}
	must(t, os.Remove(gone))
	must(t, os.Chtimes(unused.path(Dir()), time.Time{}, time.Now().Add(-keepUnused)))
	for name, age := range map[string]time.Duration{"a.packed.part": 0, "b.packed.part": time.Hour, "notes.txt": 2 * keepUnused} {
		must(t, os.WriteFile(filepath.Join(Dir(), name), nil, 0o600))
		must(t, os.Chtimes(filepath.Join(Dir(), name), time.Time{}, time.Now().Add(-age)))
	}
	Save(last, weights, 1)
	left, err := filepath.Glob(filepath.Join(Dir(), "*"))
	must(t, err)
	want := []string{kept.path(Dir()), last.path(Dir()), filepath.Join(Dir(), "a.packed.part"), filepath.Join(Dir(), "notes.txt")}
	slices.Sort(want)
	if !slices.Equal(left, want) {
		t.Errorf("left %q, want %q", left, want)
	}
}

func FuzzLabel(f *testing.F) {
	f.Add([]byte("{\"version\":1}\x0d\x00\x00\x00"))
	f.Add([]byte("\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, tail []byte) {
		t.Setenv(Variable, t.TempDir())
		key := Key{"folder", "layout", "stamp"}
		must(t, os.WriteFile(key.path(Dir()), slices.Concat(weights, tail), 0o600))
		hit(t, key)
		if copies, err := List(); err != nil || len(copies) != 1 {
			t.Errorf("listed %v and %v", copies, err)
		}
	})
}
