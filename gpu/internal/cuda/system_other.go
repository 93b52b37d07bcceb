//go:build !linux

package cuda

import "errors"

func systemAvailable() (int64, error) { return 0, errors.ErrUnsupported }
