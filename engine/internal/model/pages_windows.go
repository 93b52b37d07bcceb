package model

import "github.com/edsrzf/mmap-go"

func dropPages(pages []byte) {
	// Unlocking pages that are not locked reports an error and takes them out of the working set.
	_ = mmap.MMap(pages).Unlock()
}
