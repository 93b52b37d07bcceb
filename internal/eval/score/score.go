// Package score turns a reply into a number from 0 to 1: its quality against
// reference answers or, where there are none, its agreement with the full cache's
// reply. Of kvlab's packages it imports only experiment and textfile.
package score

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"kvlab/engine/experiment"
)

// Spec names a scorer, as "number", "regex:PATTERN", "command:PROGRAM" or "judge:MODEL@URL".
type Spec string

// Perplexity marks an item whose reply is given. Its log-probabilities are scored, and not its text.
const Perplexity Spec = "perplexity"

// Reply is what a lane said.
type Reply struct {
	Text string `json:"text"`
	// CutOff says that the generation limit ended it.
	CutOff bool `json:"cut_off,omitempty"`
	// Thinking says that the prompt opened a thinking block, in which Text begins.
	Thinking bool `json:"thinking,omitempty"`
}

// Target is what a reply is held against.
type Target struct {
	References []string
	// Classes are the labels to choose from, for longbench_class.
	Classes []string
	// Context is the prompt's text and Baseline the full cache's reply, for agreement.
	Context  string
	Baseline Reply
}

func (t Target) baselineText() string { return strings.TrimSpace(t.Baseline.Visible()) }

// Outcome is a reply's score.
type Outcome struct {
	Score float64 `json:"score"`
	// Answer is the part of the reply that was judged.
	Answer string `json:"answer"`
	CutOff bool   `json:"cut_off,omitempty"`
	// Breakdown is why a scorer of agreement gave 0, if the reply broke down.
	Breakdown string `json:"breakdown,omitempty"`
}

type scorer struct {
	// read picks the answer out of a reply; nil takes all of it.
	read func(text string, cutOff bool) string
	// match compares the answer with one reference.
	match func(answer, reference string) float64
	// all averages over the references, where others take the best.
	all bool
	// indented says that white space around the answer is part of it.
	indented bool
	// judge takes the place of match for scorers that need the whole target.
	judge     func(answer string, t Target) float64
	agreement bool
}

var scorers = map[string]scorer{
	"exact":        {match: exact},
	"contains":     {match: contains},
	"contains_all": {match: contains, all: true},
	"number":       {read: ownAnswer(finalNumber), match: sameNumber},
	"boxed":        {read: ownAnswer(finalMaths), match: sameMaths},
	"choice":       {read: ownAnswer(chosenLetter), match: sameLetter},
	"regex":        {match: matchesPattern},
	"f1":           {match: inAnyForm(tokenF1)},
	"rouge_l":      {match: inAnyForm(rougeL)},

	"ruler":                      {match: substring, all: true},
	"ruler_qa":                   {match: substring},
	"gsm8k":                      {read: gsm8kAnswer, match: gsm8kMatch},
	"longbench_f1":               {match: tokenF1},
	"longbench_f1_line":          {read: firstLine, match: tokenF1},
	"longbench_rouge":            {match: longBenchRouge},
	"longbench_rouge_line":       {read: firstLine, match: longBenchRouge},
	"longbench_class":            {read: firstLine, judge: longBenchClass},
	"longbench_number":           {match: longBenchNumber},
	"longbench_code":             {read: firstCodeLine, match: blockSimilarity, indented: true},
	"longbench_code_levenshtein": {read: firstCodeLine, match: editSimilarity, indented: true},
	"longbench_v2":               {read: longBenchLetter, match: sameLetter},

	"agreement":       {judge: agreement, agreement: true},
	"agreement_tool":  {judge: sameCalls, agreement: true},
	"agreement_json":  {judge: keepsJSON, agreement: true},
	"agreement_facts": {judge: keepsFacts, agreement: true},
	"agreement_text":  {judge: sameText, agreement: true},
}

// Names lists the scorers.
func Names() []string { return slices.Sorted(maps.Keys(scorers)) }

// parts splits the spec at its first colon.
func (s Spec) parts() (name, argument string, hasArgument bool) {
	name, argument, hasArgument = strings.Cut(string(s), ":")
	return strings.ToLower(strings.TrimSpace(name)), argument, hasArgument
}

func (s Spec) resolve() (scorer, error) {
	name, source, hasPattern := s.parts()
	found, ok := scorers[name]
	switch {
	case s.External():
		return found, fmt.Errorf("scorer %s is outside kvlab, and was not opened", s)
	case !ok:
		return found, experiment.Unknown("scorer", name, append(Names(), "command", "judge"))
	case !hasPattern:
		return found, nil
	case name != "regex":
		return found, experiment.Invalidf("scorer %s takes nothing after a colon; only regex, command and judge do", name)
	}
	re, err := regexp.Compile(source)
	if err != nil {
		return found, experiment.Invalidf("scorer regex: %v; use the syntax of Go's regexp package", err)
	}
	return scorer{read: func(text string, _ bool) string { return lastGroup(re, text) }, match: exact}, nil
}

// Check reports an unknown scorer, or a fault in what follows its colon. It reads no file.
func (s Spec) Check() (err error) {
	switch name, argument, _ := s.parts(); name {
	case "command":
		_, err = splitCommand(argument)
	case "judge":
		_, err = parseJudge(argument, "")
	default:
		_, err = s.resolve()
	}
	return err
}

// NothingToAgree reports a scorer of agreement that finds nothing to hold a reply to
// in the full cache's: any sound reply would agree, or it ended while still thinking,
// as any other would then agree that did the same.
func (s Spec) NothingToAgree(t Target) bool {
	found, _ := s.resolve()
	const saysNothing = "\x00"
	onlyThought := t.baselineText() == "" && strings.TrimSpace(t.Baseline.Text) != ""
	return found.agreement && (onlyThought || found.judge(saysNothing, t) == 1)
}

// Agreement reports whether the scorer compares with the full cache's reply. Such
// a score says nothing of quality.
func (s Spec) Agreement() bool {
	found, _ := s.resolve()
	return found.agreement
}

// CheckReference reports a reference that no reply could ever match.
func (s Spec) CheckReference(reference string) error {
	switch strings.ToLower(strings.TrimSpace(string(s))) {
	case "number":
		if _, ok := readQuantity(reference); !ok {
			return experiment.Invalidf("the answer %.40q is not one number; correct it, or choose another scorer", reference)
		}
	case "choice", "longbench_v2":
		if referenceLetter(reference) == "" {
			return experiment.Invalidf("the answer %.40q is no letter from A to J; correct it, or choose another scorer", reference)
		}
	case "regex":
		if _, err := regexp.Compile(reference); err != nil {
			return experiment.Invalidf("the answer is no pattern: %v", err)
		}
	}
	return nil
}

// Score judges the part of the reply that follows its thinking block.
func (s Spec) Score(r Reply, t Target) (Outcome, error) {
	found, err := s.resolve()
	if err != nil {
		return Outcome{}, err
	}
	if !found.agreement && len(t.References) == 0 {
		return Outcome{}, experiment.Invalidf("scorer %s needs answers, and the item has none; add them, or use the scorer agreement", s)
	}
	out := Outcome{Answer: r.Visible(), CutOff: r.CutOff}
	if found.read != nil {
		out.Answer = found.read(out.Answer, r.CutOff)
	}
	if !found.indented {
		out.Answer = strings.TrimSpace(out.Answer)
	}
	if found.agreement {
		out.Breakdown = Breakdown(r, t.Baseline)
	}
	if out.Breakdown != "" {
		return out, nil
	}
	if found.judge != nil {
		out.Score = found.judge(out.Answer, t)
		return out, nil
	}
	if out.Answer == "" {
		return out, nil
	}
	var total float64
	for _, reference := range t.References {
		v := found.match(out.Answer, reference)
		out.Score, total = max(out.Score, v), total+v
	}
	if found.all {
		out.Score = total / float64(len(t.References))
	}
	return out, nil
}

const thinkOpen, thinkClose = "<think>", "</think>"

// Visible returns the text after the thinking block, and "" if the block never ends.
func (r Reply) Visible() string {
	text := r.Text
	if end := strings.LastIndex(text, thinkClose); end >= 0 {
		text = text[end+len(thinkClose):]
	} else if r.Thinking {
		return ""
	}
	text, _, _ = strings.Cut(text, thinkOpen)
	return text
}

// OpensThinking reports whether a rendered prompt ends by opening a thinking block.
func OpensThinking(prompt string) bool {
	return strings.HasSuffix(strings.TrimSpace(prompt), thinkOpen)
}

// pattern compiles at its first use. Compiling all would slow every start of kvlab.
func pattern(expression string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expression) })
}

func credit(ok bool) float64 {
	if ok {
		return 1
	}
	return 0
}

// lastGroup returns the first group of the last match, or all of it if it has none.
func lastGroup(re *regexp.Regexp, text string) string {
	matches := re.FindAllStringSubmatch(text, -1)
	if len(matches) == 0 {
		return ""
	}
	return matches[len(matches)-1][min(1, re.NumSubexp())]
}
