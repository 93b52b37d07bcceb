//go:build unix

package model

import "golang.org/x/sys/unix"

// lastChange moves at every write, even one after which the modification time is set back.
func lastChange(path string) int64 {
	var stat unix.Stat_t
	_ = unix.Stat(path, &stat) // A file that has just gone will not be opened either.
	return stat.Ctim.Nano()
}
