package cache

import "kvlab/engine/backend"

// SetValues overwrites the values in some slots. The device must be a backend.ValueWriter.
func (c *Cache) SetValues(slots []backend.Slot, values []float32) error {
	c.pool.mu.Lock()
	defer c.pool.mu.Unlock()
	for _, at := range slots {
		if err := c.own(&c.Heads[at.Head], int(at.Slot)); err != nil {
			return err
		}
	}
	if err := c.flushCopies(); err != nil {
		return err
	}
	return c.pool.Device.(backend.ValueWriter).SetValues(&c.Cache, slots, values)
}
