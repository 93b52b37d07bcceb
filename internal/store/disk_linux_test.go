package store

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/shirou/gopsutil/v4/disk"
	"golang.org/x/sys/unix"

	"kvlab/internal/recording"
)

func smallDisk(t *testing.T, megabytes int) string {
	dir := t.TempDir()
	if err := unix.Mount("tmpfs", dir, "tmpfs", 0, fmt.Sprintf("size=%dm", megabytes)); err != nil {
		t.Skipf("a small disk cannot be mounted, which takes root: %v", err)
	}
	t.Cleanup(func() { check(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	return dir
}

func freeBytes(t *testing.T, dir string) uint64 {
	usage, err := disk.Usage(dir)
	check(t, err)
	return usage.Free
}

func TestPruneFreesAFullDisk(t *testing.T) {
	for name, parts := range map[string]int{"one large part": 1, "many small parts": 1500} {
		for _, serving := range []bool{true, false} {
			t.Run(fmt.Sprint(name, ", server running: ", serving), func(t *testing.T) {
				const runBytes = 4 << 20
				dir := smallDisk(t, 24)
				server := open(t, dir, 0)
				ballast := func() recording.Map {
					m := recording.Map{}
					for i := range parts {
						m[fmt.Sprint("ballast/", i)] = noise(runBytes / parts)
					}
					return m
				}
				old, _ := add(t, server, "the vault's code", time.Now().Add(-48*time.Hour))
				check(t, server.AddParts(old, ballast()))
				kept, _ := add(t, server, "new", time.Now())
				check(t, server.AddParts(kept, ballast()))
				if !serving {
					check(t, server.Close())
				}
				_ = os.WriteFile(filepath.Join(dir, "another program's"), make([]byte, 24<<20), 0o600)
				if free := freeBytes(t, dir); free != 0 {
					t.Fatalf("the disk has %d bytes free", free)
				}

				s := open(t, dir, 0)
				n, err := s.Prune(time.Now().Add(-24 * time.Hour))
				check(t, err, s.Verify(kept))
				add(t, s, "one more", time.Now())
				_, reserveErr := os.Stat(s.reservePath())
				if free := freeBytes(t, dir); n != 1 || free < runBytes*3/4 || reserveErr != nil {
					t.Errorf("pruned %d runs and freed %d bytes; the reserve: %v", n, free, reserveErr)
				}
				if file, _ := os.ReadFile(filepath.Join(dir, File)); bytes.Contains(file, []byte("vault")) {
					t.Error("the deleted run's title is still in the file")
				}
			})
		}
	}
}

func TestARunThatWouldJamTheLogIsRefused(t *testing.T) {
	s := open(t, smallDisk(t, 16), 0)
	id, _ := add(t, s, "Hello", time.Now())
	if err := s.AddParts(id, recording.Map{"large": noise(9 << 20)}); !errors.Is(err, errFull) {
		t.Errorf("9 MiB on a disk of 16 gave %v", err)
	}
	check(t, s.AddParts(id, recording.Map{"smaller": noise(5 << 20)}), s.Delete(id))
}
