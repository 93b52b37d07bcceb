package cuda

import (
	"errors"

	"github.com/prometheus/procfs"
)

// Proc is where Linux describes itself. Only tests change it.
var Proc = procfs.DefaultMountPoint

// systemAvailable is the memory that the system can give without swapping.
func systemAvailable() (int64, error) {
	proc, err := procfs.NewFS(Proc)
	if err != nil {
		return 0, err
	}
	info, err := proc.Meminfo()
	if err != nil {
		return 0, err
	}
	if info.MemAvailableBytes == nil {
		return 0, errors.New("the system does not say how much memory is available")
	}
	return int64(*info.MemAvailableBytes), nil
}
