package store

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"slices"

	"github.com/shirou/gopsutil/v4/disk"
)

const (
	// reserveFile holds disk space back, since deleting needs a little before it frees any.
	reserveFile  = "reserve"
	reserveBytes = 2 << 20
	// logPages is how long the write-ahead log grows before it is copied into the
	// database. The reserve must have room for that copy.
	logPages = 128
)

// networkSystems are the file systems that several machines mount, as Linux and macOS name them.
var networkSystems = []string{"afpfs", "afs", "ceph", "cifs", "fhgfs", "gpfs", "lustre", "nfs", "panfs", "smb", "smb3", "smbfs", "webdav"}

// fileSystem names that of the data folder. Usage has no name for some, such as SMB 2 and 3 on Linux.
func (s *Store) fileSystem(usage *disk.UsageStat) string {
	if usage.Fstype != "" {
		return usage.Fstype
	}
	// Without these it counts as local, as nearly all are.
	mounts, _ := disk.Partitions(true)
	dir, _ := filepath.Abs(s.dir)
	dir, _ = filepath.EvalSymlinks(dir)
	return systemAt(dir, mounts)
}

// systemAt is the type of the innermost mount that holds a folder.
func systemAt(dir string, mounts []disk.PartitionStat) string {
	var innermost disk.PartitionStat
	for _, mount := range mounts {
		inside, err := filepath.Rel(mount.Mountpoint, dir)
		if err == nil && filepath.IsLocal(inside) && len(mount.Mountpoint) >= len(innermost.Mountpoint) {
			innermost = mount
		}
	}
	return innermost.Fstype
}

// journalMode chooses how SQLite commits on a file system. Its write-ahead log needs
// memory that all processes share, which a network cannot give.
func journalMode(system string) string {
	if slices.Contains(networkSystems, system) {
		return "truncate"
	}
	return "wal"
}

func (s *Store) reservePath() string { return filepath.Join(s.dir, reserveFile) }

// spareBytes is the disk's free space beside the reserve, which it first sets aside if it can.
func (s *Store) spareBytes() (int64, error) {
	usage, err := disk.Usage(s.dir)
	if err != nil {
		return 0, err
	}
	free := int64(usage.Free)
	if _, err := os.Stat(s.reservePath()); err == nil {
		return free, nil
	}
	size := min(reserveBytes, int64(usage.Total/8))
	if free > size {
		filler := make([]byte, size)
		_, _ = rand.Read(filler) // zeros would take no room on a disk that compresses
		if err := os.WriteFile(s.reservePath(), filler, 0o600); err != nil {
			s.spendReserve()
		}
	}
	return free - size, nil
}

// spendReserve gives the reserve back to the disk, if there is one.
func (s *Store) spendReserve() { _ = os.Remove(s.reservePath()) }

// checkRoom refuses a write that would fit in the log and not in the database too.
// Such a log can never be emptied, and would keep anything from being deleted.
func (s *Store) checkRoom(bytes int) error {
	spare, err := s.spareBytes()
	if err == nil && spare < 2*int64(bytes) {
		return errFull
	}
	return err
}
