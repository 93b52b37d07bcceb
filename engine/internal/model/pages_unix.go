//go:build unix

package model

import "golang.org/x/sys/unix"

func dropPages(pages []byte) {
	_ = unix.Madvise(pages, unix.MADV_DONTNEED) // only advice
}
