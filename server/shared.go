package server

import "sync"

// shared makes a value once for all who hold its key at the same time.
// The zero value is ready for use.
type shared[K comparable, V any] struct {
	mu      sync.Mutex
	entries map[K]*sharedEntry[V]
}

type sharedEntry[V any] struct {
	holders int
	get     func() (V, error)
}

// hold returns the key's value, which the first holder builds. Call release even after an error.
func (s *shared[K, V]) hold(key K, build func() (V, error)) (value V, release func(), err error) {
	s.mu.Lock()
	if s.entries == nil {
		s.entries = map[K]*sharedEntry[V]{}
	}
	entry := s.entries[key]
	if entry == nil {
		entry = &sharedEntry[V]{get: sync.OnceValues(build)}
		s.entries[key] = entry
	}
	entry.holders++
	s.mu.Unlock()

	value, err = entry.get()
	return value, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		entry.holders--
		if entry.holders == 0 {
			delete(s.entries, key)
		}
	}, err
}
