package store

import (
	"testing"

	"github.com/shirou/gopsutil/v4/disk"
)

func TestAFolderOnAWindowsShareHasNoLog(t *testing.T) {
	mounts := []disk.PartitionStat{{Mountpoint: "/mnt/share/scratch", Fstype: "tmpfs"}, {Mountpoint: "/mnt/share", Fstype: "cifs"}, {Mountpoint: "/", Fstype: "overlay"}}
	for dir, want := range map[string]string{"/mnt/share": "truncate", "/mnt/share/data": "truncate", "/mnt/shared": "wal", "/mnt/share/scratch/data": "wal"} {
		if got := journalMode(systemAt(dir, mounts)); got != want {
			t.Errorf("%s has the journal %s, want %s", dir, got, want)
		}
	}
}
