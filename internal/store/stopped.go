package store

import (
	"encoding/json"

	"kvlab/engine/experiment"
	"kvlab/internal/recording"
	"kvlab/server/protocol"
)

const progressPart = "progress"

// NoteProgress keeps how far a run has come, where a crash cannot lose it.
func (s *Store) NoteProgress(id RunID, p experiment.Progress) error {
	data, _ := json.Marshal(p) // it is numbers and text
	return s.AddParts(id, recording.Map{progressPart: data})
}

// Stopped gives the progress of the last run for asked that noted some and then failed, or ErrNotFound.
func (s *Store) Stopped(asked string) (p experiment.Progress, err error) {
	var id RunID
	err = s.reader.QueryRow(`SELECT runs.id FROM links JOIN runs ON links.run = runs.id JOIN parts ON parts.run = runs.id
		WHERE asked = ? AND state = ? AND parts.name = ? ORDER BY links.rowid DESC LIMIT 1`, asked, protocol.StateFailed, progressPart).Scan(&id)
	if err != nil {
		return p, notFound(err)
	}
	data, err := s.readPart(id, progressPart)
	if err != nil {
		return p, err
	}
	err = json.Unmarshal(data, &p)
	return p, err
}
