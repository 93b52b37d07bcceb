package study

import (
	"encoding/json"
	"errors"
	"io"

	"kvlab/engine/certify"
	"kvlab/engine/experiment"
	"kvlab/internal/textfile"
)

// readReplies gives the full cache's reply to each item in an earlier study's outputs.jsonl.
// Of repeats it takes the first. A conversation with several replies has none to feed.
func (e Env) readReplies(path string) (map[string]string, error) {
	file, err := e.open(path)
	if err != nil {
		return nil, experiment.Invalidf("replies: %v; run the study that writes this file first", err)
	}
	defer file.Close()
	replies := map[string]string{}
	lines := json.NewDecoder(textfile.NewReader(file))
	for row := 1; ; row++ {
		var line outputLine
		err := lines.Decode(&line)
		if errors.Is(err, io.EOF) {
			return replies, nil
		}
		if err != nil || line.Item == "" || line.Arm == "" {
			return nil, experiment.Invalidf("replies: row %d of %s is not an arm's output on an item; give the outputs.jsonl of a study", row, path)
		}
		if line.Arm == certify.Baseline && line.Repeat == 0 && len(line.Replies) == 1 {
			replies[line.Item] = line.Replies[0].Text
		}
	}
}

// lacksReply reports an item that should be fed a reply and has none. It cannot run.
func (s *Study) lacksReply(it *item) bool { return s.spec.Replies != "" && it.Input.Reply == "" }

// checkReplies refuses such an item in the splits that are to run.
func (s *Study) checkReplies() error {
	if s.spec.Replies == "" {
		return nil
	}
	for it, err := range s.items() {
		if err != nil {
			return err
		}
		if it.trial.runs && s.lacksReply(it) {
			return experiment.Invalidf("replies: %s has no single reply of the full cache to %s; give this study the tasks and splits of the one that wrote it, "+
				"which must have generated its replies", s.spec.Replies, it.id)
		}
	}
	return nil
}
