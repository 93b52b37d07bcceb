package resolve

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"kvlab/engine/backend"
	"kvlab/engine/experiment"
	"kvlab/engine/policy"
)

// activity is the signals that exist only once decoding has begun.
const activity = policy.LastActive | policy.MaxGap

// tooSmall explains which protections overfill the budget.
func (s *Stage) tooSmall(set policy.Settings, pinned Spans) error {
	recent := "recent"
	if s.Recent > set.Int("recent") && set.Int("window") > 0 {
		recent = "window"
	}
	var terms, names []string
	for _, part := range []struct {
		name string
		n    int
	}{{"sinks", s.Sinks}, {"pins", pinned.With(0, s.Sinks).Count() - s.Sinks}, {recent, s.Recent}} {
		if part.n > 0 {
			terms, names = append(terms, fmt.Sprintf("%s %d", part.name, part.n)), append(names, part.name)
		}
	}
	if s.Block > 1 {
		terms, names = append(terms, fmt.Sprintf("room for whole blocks of %d", s.Block)), append(names, "block")
	}
	return experiment.Invalidf("budget %d is below %s; raise budget or lower %s", s.Budget, strings.Join(terms, " + "), strings.Join(names, " or "))
}

// conditional lists the options that matter only beside another.
var conditional = []struct {
	option, beside string
	matters        func(*Stage) bool
}{
	{"every", "when: window", func(s *Stage) bool { return s.When == EachWindow }},
	{"chunk", "when: chunk", func(s *Stage) bool { return s.When == EachChunk }},
	{"beta", "allocation: pyramid", func(s *Stage) bool { return s.Method == Pyramid }},
	{"safeguard", "allocation: adaptive", func(s *Stage) bool { return s.Method == Adaptive || s.Method == ByProfile }},
}

// checkUsed refuses an option that does nothing in any stage that it was given to.
func (p *Recipe) checkUsed(drafts []*draft) error {
	drafts = drafts[len(drafts)-len(p.Stages):] // a draft that is no Stage comes first
	for _, c := range conditional {
		given, used := false, false
		for i, s := range p.Stages {
			if drafts[i].given[c.option] != nil {
				given, used = true, used || c.matters(s)
			}
		}
		if given && !used {
			return experiment.Invalidf("%s does nothing without %s; add that, or remove %[1]s", c.option, c.beside)
		}
	}
	return nil
}

// check refuses options that contradict each other.
func (s *Stage) check() error {
	beforeDecoding := s.When != EachWindow && s.When != AfterFirstToken
	switch {
	case s.Score == nil && !slices.Contains([]policy.Signal{0, policy.Attention, policy.AttentionSum, policy.LastActive}, s.Column):
		return errors.New("its scorer's Column must be Attention, AttentionSum or LastActive")
	case s.Needs&activity != 0 && !(s.Threshold > 0):
		return errors.New("its scorer needs LastActive or MaxGap but sets no Threshold")
	case s.Needs&(policy.WindowAttention|policy.WindowLogits) != 0 && len(s.Window) == 0:
		return errors.New("its scorer needs the newest queries but sets no Window")
	case s.KeepPrompt && s.onlyInPrompt():
		return experiment.Invalidf("it keeps the whole prompt, so when: %s would evict nothing; use when: step or window", s.When)
	case s.Needs&activity != 0 && beforeDecoding && !s.KeepPrompt:
		return experiment.Invalidf("when: %s evicts from the prompt before any decode step has shown which entries are active; "+
			"use when: window (with every: 1 for each step) or first-token", s.When)
	case s.Method == Pyramid && s.Share == ShareModel:
		return experiment.Invalidf("allocation: pyramid gives layers different lengths; use share: layer or allocation: uniform")
	case s.Method != Uniform && s.Method != Pyramid && s.Share != ShareNothing:
		return experiment.Invalidf("allocation: %s gives heads different lengths; use share: head or allocation: uniform", s.Method)
	case s.Below != nil && s.Score == nil && s.Column == 0:
		return experiment.Invalidf("it has no scores to compare with below; remove below, or take a policy that scores")
	}
	return nil
}

// checkChain refuses stages that cannot work on one cache.
func (p *Recipe) checkChain() error {
	pinned := len(p.Pins) > 0
	if p.Truncate > 0 && pinned {
		return experiment.Invalidf("truncate cuts by position alone and cannot honour a pin; remove one of them")
	}
	if p.Truncate > 0 && p.Hindsight {
		return experiment.Invalidf("the full cache's future is not that of a truncated prompt; remove truncate, or the stage that reads the future")
	}
	for i, s := range p.Stages {
		alone := len(p.Stages) == 1 && p.Truncate == 0 && !pinned
		even := s.Method == Uniform && s.Sinks%s.Block == 0 && len(s.Layers) == p.Env.Config.Layers
		if s.renumber && (!alone || !even) {
			return experiment.Invalidf("renumber needs the sinks and one unbroken recent window; remove pins, other stages, allocation, layers and block")
		}
		for _, earlier := range p.Stages[:i] {
			if err := s.checkBeside(earlier); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *Stage) checkBeside(earlier *Stage) error {
	overlap := slices.ContainsFunc(s.Layers, func(layer int) bool { return slices.Contains(earlier.Layers, layer) })
	switch {
	case overlap && s.Share != earlier.Share:
		return experiment.Invalidf("one stage has share: %s and another share: %s, so the heads would not hold the same positions; give the chain one share", earlier.Share, s.Share)
	case overlap && !slices.Equal(s.Layers, earlier.Layers):
		return experiment.Invalidf("two stages have only some layers in common; give them the same layers, or different ones")
	case s.Threshold > 0 && earlier.Threshold > 0 && (s.Threshold != earlier.Threshold || s.BornActive != earlier.BornActive):
		return experiment.Invalidf("two stages track activity in different ways; keep one of them")
	}
	return nil
}

// checkDevice refuses a plan that needs an ability which the device has not declared.
func (p *Recipe) checkDevice() error {
	device := p.Env.Device
	_, reads := device.(backend.VectorReader)
	_, writes := device.(backend.ValueWriter)
	_, peaks := device.(backend.PeakReader)
	_, sparse := device.(backend.SparseAttender)
	readsVectors := func(s *Stage) bool { return s.Needs&policy.Values != 0 || s.Queries > 0 || s.Tally != nil }
	var lacking string
	switch {
	case device == nil:
		return nil
	case !reads && (p.Merges || slices.ContainsFunc(p.Stages, readsVectors)):
		lacking = "read queries or values"
	case !writes && p.Merges:
		lacking = "write values"
	case !peaks && slices.ContainsFunc(p.Stages, func(s *Stage) bool { return s.Rehearse != nil }):
		lacking = "find the peaks of attention"
	case !sparse && p.Reading.Pages > 0:
		lacking = "attend sparsely"
	default:
		return nil
	}
	return experiment.Invalidf("it needs a device that can %s, and this one cannot; run it on the CPU", lacking)
}
