//go:build linux || darwin

package packed

import "golang.org/x/sys/unix"

// systemFreeBytes does not use gopsutil, which on macOS would bring purego into the engine.
func systemFreeBytes(dir string) (uint64, error) {
	var disk unix.Statfs_t
	err := unix.Statfs(dir, &disk)
	return disk.Bavail * uint64(disk.Bsize), err
}
