package cpu

import (
	"fmt"
	"unsafe"

	"golang.org/x/sys/windows"

	"kvlab/engine/backend"
)

func reserve(bytes int) ([]byte, error) {
	address, err := windows.VirtualAlloc(0, uintptr(bytes), windows.MEM_RESERVE|windows.MEM_COMMIT, windows.PAGE_READWRITE)
	if err != nil {
		return nil, fmt.Errorf("%w: the system refused %d bytes: %w", backend.ErrOutOfMemory, bytes, err)
	}
	return unsafe.Slice((*byte)(unsafe.Add(nil, address)), bytes), nil
}

func unmap(memory []byte) error {
	return windows.VirtualFree(uintptr(unsafe.Pointer(&memory[0])), 0, windows.MEM_RELEASE)
}

var globalMemoryStatusEx = windows.NewLazySystemDLL("kernel32.dll").NewProc("GlobalMemoryStatusEx")

func freeMemory() int64 {
	var status struct {
		length, _ uint32
		_, free   uint64
		_         [5]uint64
	}
	status.length = uint32(unsafe.Sizeof(status))
	if ok, _, _ := globalMemoryStatusEx.Call(uintptr(unsafe.Pointer(&status))); ok == 0 {
		return assumedMemory
	}
	return int64(status.free)
}

func preferHugePages([]byte) {}
