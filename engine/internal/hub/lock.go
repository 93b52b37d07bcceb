package hub

import (
	"context"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
)

// lock takes a file lock, which also ends if the process dies. It calls waiting
// now and then while another holds it.
func lock(ctx context.Context, path string, waiting func()) (unlock func(), err error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return nil, err
	}
	file := flock.New(path, flock.SetFlag(os.O_RDWR|os.O_CREATE), flock.SetPermissions(0o666))
	for {
		// An error means a file system without locks, on which a download must still work.
		if locked, err := file.TryLock(); locked || err != nil {
			return func() { _ = file.Close() }, nil
		}
		waiting()
		if !sleep(ctx, 50*time.Millisecond) {
			return nil, ctx.Err()
		}
	}
}
