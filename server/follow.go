package server

import (
	"sync"

	"kvlab/internal/recording"
)

// followed is a run as all the streams that follow it see it.
type followed struct {
	snapshot
	// task is nil for a run that was read from the store.
	task *task
}

// follow is find for a stream. A stalled stream holds on to what it has read, so
// all the followers of a run share one copy of it, until the last calls release.
func (s *Server) follow(link string) (_ followed, release func(), _ error) {
	id, err := s.store.Resolve(link)
	if err != nil {
		return followed{}, func() {}, err
	}
	return s.followed.hold(id, func() (followed, error) {
		now, t, err := s.find(link)
		if t == nil {
			now.Parts = &rememberedParts{Parts: now.Parts, read: map[string][]byte{}}
		}
		return followed{now, t}, err
	})
}

// rememberedParts reads each part of a finished recording once.
type rememberedParts struct {
	recording.Parts
	mu   sync.Mutex
	read map[string][]byte
}

func (p *rememberedParts) Part(name string) ([]byte, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if data, found := p.read[name]; found {
		return data, nil
	}
	data, err := p.Parts.Part(name)
	if err == nil {
		p.read[name] = data
	}
	return data, err
}
