package server

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"time"

	"kvlab/engine/experiment"
	"kvlab/internal/store"
	"kvlab/server/internal/drift"
)

const (
	// maxAudits bounds the audits that wait or run. Past it, requests go unaudited, and the metrics count them.
	maxAudits = 256
	// maxKeptBytes bounds a file of audited requests.
	maxKeptBytes = 1 << 30
)

// maybeAudit draws the prompts of an answered request for the audit. The draw never
// looks at a reply. Replies to one prompt are not independent, so only the first is audited.
func (s *Server) maybeAudit(c *completion) {
	t := c.target
	for i := 0; i < len(c.choices); i += c.N {
		ch := c.choices[i]
		if ch.reply == nil || rand.Float64() >= s.options.Audit {
			continue
		}
		if s.auditing.enter(maxAudits, "%d audits are waiting") != nil {
			s.metrics.audits.WithLabelValues(t.name, "skipped").Inc()
			continue
		}
		go func() {
			defer s.auditing.leave()
			if err := safely(func() error { return s.audit(t, ch) }); err != nil && s.work.Err() == nil {
				s.metrics.audits.WithLabelValues(t.name, "failed").Inc()
				s.log.Error("an audit failed", "name", t.name, "error", s.problem(s.work, err).Message)
			}
		}()
	}
}

// audit runs the full cache on a request that has been answered, behind those that are waiting.
func (s *Server) audit(t *target, ch *choice) error {
	spec := ch.spec
	spec.Policies = fullCache
	job, release, err := s.prepare(s.work, spec, func(experiment.Progress) {})
	if err != nil {
		return err
	}
	defer release()
	full, err := s.runLane(s.work, job, nil)
	if err != nil {
		return err
	}
	disagrees, err := t.certificate.Disagreement.Between(ch.spec, ch.plan, full.Lanes[0], ch.result.Lanes[0])
	if err != nil {
		return err
	}
	if err := s.recordAudit(t, disagrees); err != nil {
		t.unrecorded.Store(true)
		return err
	}
	if s.options.KeepAudited {
		err = s.keepAudited(t, ch, disagrees)
		if err != nil {
			s.log.Error("an audited request was not kept", "name", t.name, "error", err)
		}
	}
	outcome := "agreed"
	if disagrees {
		outcome = "disagreed"
	}
	s.metrics.audits.WithLabelValues(t.name, outcome).Inc()
	return nil
}

// recordAudit adds an outcome to the sequential test, and makes the name fall back if that fires.
func (s *Server) recordAudit(t *target, disagrees bool) error {
	var fired *store.Audit
	err := s.store.ChangeAudit(t.name, t.digest, func(a *store.Audit) {
		if !a.FellBack.IsZero() {
			return // the request was answered before the test fired
		}
		var evidence drift.Evidence
		copy(evidence[:], a.Evidence)
		evidence.Observe(disagrees, t.bound())
		a.Evidence = evidence[:]
		a.Audited++
		if disagrees {
			a.Disagreed++
		}
		if evidence.Level() >= 1 {
			a.FellBack, fired = time.Now().UTC().Truncate(time.Second), a
		}
	})
	if fired != nil {
		s.log.Warn("a served name falls back to the full cache, as its replies disagree more often than certified",
			"name", t.name, "audited", fired.Audited, "disagreed", fired.Disagreed, "bound", t.bound())
	}
	return err
}

// keepAudited adds a request to its name's task file, and runs a disagreement as an experiment.
func (s *Server) keepAudited(t *target, ch *choice, disagrees bool) error {
	if err := s.appendToTaskFile(t.name, ch); err != nil || !disagrees {
		return err
	}
	spec := ch.spec
	spec.Policies, spec.Shadow = slices.Concat(fullCache, spec.Policies), true
	link, _, err := s.startExperiment(&s.completions, spec)
	if err != nil {
		return err
	}
	return s.store.AddDisagreement(t.name, link)
}

// appendToTaskFile keeps chats and plain prompts apart, as a task is raw or not as a whole.
func (s *Server) appendToTaskFile(name string, ch *choice) error {
	item := struct {
		Prompt   string               `json:"prompt,omitempty"`
		Messages []experiment.Message `json:"messages,omitempty"`
		Tools    json.RawMessage      `json:"tools,omitempty"`
	}{Messages: ch.spec.Messages, Tools: ch.spec.Tools}
	suffix := ".chats.jsonl"
	if item.Messages == nil {
		item.Prompt, suffix = ch.promptText(), ".prompts.jsonl"
	}
	line, err := json.Marshal(item)
	if err != nil {
		return err
	}
	dir := filepath.Join(s.options.Data, "audited")
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	s.keeping.Lock()
	defer s.keeping.Unlock()
	file, err := os.OpenFile(filepath.Join(dir, url.QueryEscape(name)+suffix), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	return cmp.Or(appendWhole(file, append(line, '\n')), file.Close())
}

// appendWhole leaves no half line behind if the disk is full.
func appendWhole(file *os.File, line []byte) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if info.Size()+int64(len(line)) > maxKeptBytes {
		return fmt.Errorf("%s has reached its limit of 1 GiB; move it away", file.Name())
	}
	if _, err := file.Write(line); err != nil {
		return errors.Join(err, file.Truncate(info.Size()))
	}
	return nil
}
