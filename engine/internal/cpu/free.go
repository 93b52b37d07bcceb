package cpu

// FreeBytes is the memory that a model could take, or 0 where the system does not tell.
func (device) FreeBytes() int64 {
	if free := freeMemory(); free != assumedMemory {
		return free
	}
	return 0
}
