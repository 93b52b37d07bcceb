package server

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"kvlab/engine/certify"
	"kvlab/engine/experiment"
	"kvlab/engine/policy"
	"kvlab/internal/store"
	"kvlab/server/internal/drift"
	"kvlab/server/internal/openai"
	"kvlab/server/protocol"
)

// target is what the model of a completion request stands for.
type target struct {
	name string
	// spec has the model, one policy and any settings of a certificate, but no input.
	spec experiment.Spec
	// certificate is nil for a bare policy. Its digest tells the audits of two that had one name apart.
	certificate *certify.Certificate
	digest      string
	// unrecorded is set once an audit's outcome could not be stored. Nothing then watches the policy.
	unrecorded atomic.Bool
}

var fullCache = []experiment.Policy{{Name: "full"}}

func (t *target) isFull() bool {
	p := t.spec.Policies[0]
	return p.Name == "full" && p.Options["cache"] == nil
}

// certified reports whether the target has a certificate that promises something.
func (t *target) certified() bool {
	return t.certificate != nil && !t.certificate.Exploratory && !t.isFull()
}

// share is a budget of the policy, or of a part of it, that is a share. It is "" if there is none.
func (t *target) share() string {
	options := t.spec.Policies[0].Options
	for _, key := range slices.Sorted(maps.Keys(options)) {
		budget, _ := options[key].(string)
		if (key == "budget" || strings.HasSuffix(key, ".budget")) && strings.HasSuffix(strings.TrimSpace(budget), "%") {
			return budget
		}
	}
	return ""
}

// bound is the share of replies that may disagree with the full cache's, or 0 if none is known.
func (t *target) bound() float64 {
	if t.certificate == nil || t.certificate.Disagreement == nil || t.certificate.Disagreement.UpperLimit >= 1 {
		return 0
	}
	return t.certificate.Disagreement.UpperLimit
}

var servedName = regexp.MustCompile(`^\w[\w.:/-]{0,99}$`)

// readServed reads the operator's names, and checks each as far as can be done without its model.
func (s *Server) readServed() error {
	o := s.options
	switch {
	case !(o.Audit >= 0 && o.Audit <= 1):
		return experiment.Invalidf("the audit's share is %g%%; give one from 0%% to 100%%", 100*o.Audit)
	case o.Audit > 0 && len(o.Serve) == 0:
		return experiment.Invalidf("there is nothing to audit; name a certificate with --serve NAME=certificate.json")
	case o.KeepAudited && o.Audit == 0:
		return experiment.Invalidf("no request is audited, so none can be kept; add --audit 5%%")
	}
	s.served = map[string]*target{}
	for _, name := range slices.Sorted(maps.Keys(o.Serve)) {
		if err := s.addServed(name, o.Serve[name]); err != nil {
			return fmt.Errorf("cannot serve %.100q: %w", name, err)
		}
	}
	return nil
}

func (s *Server) addServed(name, what string) error {
	if !servedName.MatchString(name) {
		return experiment.Invalidf("a name has up to 100 letters, digits and . : / - _; choose another")
	}
	t, err := readTarget(what)
	if err != nil {
		return err
	}
	t.name, s.served[name] = name, t
	if t.spec.Model == "" {
		t.spec.Model = s.options.Model
	}
	// The operator may name any file. It is read once, so that the name keeps its meaning.
	attached, err := policy.Attach(t.spec.Policies[0], os.ReadFile)
	if err != nil {
		return err
	}
	t.spec.Policies = []experiment.Policy{attached}
	trial := t.spec
	trial.Prompt = "Hello"
	if trial, err = s.allowSpec(trial); err != nil {
		return err
	}
	if t.certificate != nil && !t.isFull() && len(t.certificate.Changes(trial)) > 0 { // the weights are all that a server sets
		return experiment.Invalidf("%.200s was made with the checkpoint's own weights, and says nothing of %s; "+
			"leave out --weights, or run its study again with it", what, trial.Weights)
	}
	if s.options.Audit > 0 && t.bound() == 0 && !t.isFull() {
		return experiment.Invalidf("--audit needs a bound on how often the policy disagrees with the full cache, and %.200s has none; "+
			"run kvlab study with a test split, and serve the certificate.json that it writes", what)
	}
	return nil
}

// readTarget reads a certificate's file, a policy, or MODEL@POLICY.
func readTarget(what string) (*target, error) {
	info, err := os.Stat(what)
	isFile := err == nil && !info.IsDir()
	namedLikeFile := !strings.Contains(what, "=") && slices.Contains([]string{".json", ".yaml", ".yml"}, strings.ToLower(filepath.Ext(what)))
	if !isFile && !namedLikeFile {
		if _, _, hasModel := cutModel(what); !hasModel {
			what = "@" + what
		}
		return parseTarget(what)
	}
	data, err := os.ReadFile(what)
	if err != nil {
		return nil, experiment.Invalidf("the certificate cannot be read: %v", err)
	}
	c, err := certify.Parse(data)
	if err != nil {
		return nil, err
	}
	// The same certificate is the same however it was saved.
	if data, err = c.Encode(); err != nil {
		return nil, err
	}
	return &target{spec: c.Spec(), certificate: c, digest: digest(string(data))}, nil
}

// cutModel parts MODEL@POLICY. An @ inside a policy's options parts nothing.
func cutModel(text string) (model, policy string, found bool) {
	model, policy, found = strings.Cut(text, "@")
	if strings.Contains(model, "=") {
		return text, "", false
	}
	return model, policy, found
}

// parseTarget reads MODEL, MODEL@POLICY or @POLICY.
func parseTarget(text string) (*target, error) {
	model, policyText, hasPolicy := cutModel(text)
	t := &target{name: text, spec: experiment.Spec{Model: model, Policies: fullCache}}
	if !hasPolicy {
		return t, nil
	}
	p, err := experiment.ParsePolicy(policyText)
	if p.Name == "certificate" { // it would run without its settings, its model's digest and its audit
		return nil, experiment.Invalidf("a certificate is served under a name of its own; start the server with --serve NAME=certificate.json")
	}
	t.spec.Policies = []experiment.Policy{p}
	return t, err
}

// findTarget resolves a request's model.
func (s *Server) findTarget(name string) (*target, error) {
	if t := s.served[name]; t != nil {
		return t, nil
	}
	t, err := parseTarget(name)
	if err == nil {
		t.spec.Model, err = s.allowModel(t.spec.Model)
	}
	if err != nil {
		return nil, &openai.ParamError{Param: "model", Err: err}
	}
	return t, nil
}

func (s *Server) servedNames() []string { return slices.Sorted(maps.Keys(s.served)) }

// describeServed gives a served name's state. It is read from the store each time, so
// that the operator can clear a fallback beside a running server.
func (s *Server) describeServed(t *target) (protocol.Served, error) {
	d := protocol.Served{Name: t.name, Model: t.spec.Model, Policy: t.spec.Policies[0].Label(), State: protocol.ServedUncertified}
	if t.certificate == nil {
		return d, nil
	}
	audit, err := s.store.Audit(t.name, t.digest)
	var evidence drift.Evidence
	copy(evidence[:], audit.Evidence)
	d.Promise, d.Bound, d.FellBack = t.certificate.Promise, t.bound(), audit.FellBack
	d.Audited, d.Disagreed, d.Evidence = audit.Audited, audit.Disagreed, evidence.Level()
	if !t.isFull() {
		d.AuditShare = s.options.Audit
	}
	switch {
	case !audit.FellBack.IsZero():
		d.State = protocol.ServedFallback
		d.Fallback = fmt.Sprintf("on %s the audit found that replies had come to disagree with the full cache's more often than the certified %.3g%% "+
			"(%d of %d audited); the full cache runs until the operator clears this",
			audit.FellBack.Format(time.DateOnly), 100*d.Bound, d.Disagreed, d.Audited)
	case t.unrecorded.Load():
		d.State = protocol.ServedFallback
		d.Fallback = "the audit cannot store what it finds, as the server's log says; the full cache runs until the operator clears this"
	case t.certified() && d.AuditShare > 0:
		d.State = protocol.ServedAudited
	case t.certified():
		d.State = protocol.ServedCertified
	}
	return d, err
}

// shownDisagreements is how many of a name's newest disagreements are listed.
const shownDisagreements = 20

func (s *Server) listServed(*http.Request) ([]protocol.Served, error) {
	list := []protocol.Served{}
	for _, name := range s.servedNames() {
		d, err := s.describeServed(s.served[name])
		if err != nil {
			return nil, err
		}
		if d.Disagreements, err = s.store.Disagreements(name, shownDisagreements); err != nil {
			return nil, err
		}
		list = append(list, d)
	}
	return list, nil
}

// warnOfFallbacks tells the operator, at the start, of those that an earlier server left.
func (s *Server) warnOfFallbacks() {
	for _, name := range s.servedNames() {
		if d, _ := s.describeServed(s.served[name]); d.Fallback != "" { // a store that fails tells the first request
			s.log.Warn("a served name runs the full cache", "name", name, "why", d.Fallback)
		}
	}
}

func (s *Server) clearFallback(r *http.Request) error {
	t := s.served[arg(r)]
	if t == nil {
		return protocol.Problemf(protocol.CodeNotFound, "nothing is served as %.100q; api/v1/served lists the names", arg(r))
	}
	if err := s.store.ClearAudit(t.name); err != nil && !errors.Is(err, store.ErrNotFound) {
		return err
	}
	t.unrecorded.Store(false)
	s.log.Info("the audit of a served name starts afresh", "name", t.name)
	return nil
}

type modelList struct {
	Object string         `json:"object"`
	Data   []openai.Model `json:"data"`
}

func (s *Server) listModels(*http.Request) (modelList, error) {
	list, names := modelList{Object: "list"}, s.servedNames()
	for _, name := range s.listedModels() {
		if s.served[name] == nil {
			names = append(names, name)
		}
	}
	for _, name := range names {
		list.Data = append(list.Data, openai.NewModel(name, s.started))
	}
	return list, nil
}

func (s *Server) readModel(r *http.Request) (openai.Model, error) {
	t, err := s.findTarget(arg(r))
	if err == nil && !slices.Contains(s.listedModels(), t.spec.Model) {
		err = s.unknownModel(errors.New("it is neither served nor listed"), arg(r))
	}
	return openai.NewModel(arg(r), s.started), err
}

func (s *Server) unknownModel(cause error, name string) error {
	return &openai.ParamError{Param: "model", Err: protocol.Problemf(protocol.CodeNotFound,
		"the model %.100q cannot run: %v. Choose from v1/models, or give @POLICY for %s", name, cause, s.options.Model)}
}
