package score

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"time"

	"kvlab/engine/experiment"
)

// Limits of the scorers that are outside kvlab.
const (
	DefaultTimeout = time.Minute
	MaxTimeout     = time.Hour
	// maxOutputBytes bounds what a program prints, or a judge sends, for one item.
	maxOutputBytes = 1 << 20
	// maxCalls is how many programs and requests are under way at once.
	maxCalls = 8
)

var callSlots = make(chan struct{}, maxCalls)

// Case is one reply as a program is given it, on one line of JSON.
type Case struct {
	ID     string `json:"id"`
	Prompt string `json:"prompt"`
	// Reply and Baseline, the full cache's reply, are without their thinking.
	Reply    string            `json:"reply"`
	CutOff   bool              `json:"cut_off"`
	Baseline string            `json:"baseline"`
	Answers  []string          `json:"answers"`
	Tags     map[string]string `json:"tags,omitempty"`
}

// Settings are those of an Outside scorer.
type Settings struct {
	// Dir is the folder in which a program runs.
	Dir string
	// Rubric tells a judge model what a good reply is.
	Rubric string
	// Timeout limits one call of Score. Zero means DefaultTimeout.
	Timeout time.Duration
}

// Outside is a scorer that is the user's program or a judge model. Several
// goroutines may use it at once.
type Outside struct {
	spec    Spec
	timeout time.Duration
	grader  grader
}

type grader interface {
	grade(ctx context.Context, cases []Case) ([]Outcome, error)
	// dependsOn is all that the scores of the cases depend on.
	dependsOn(cases []Case) any
}

// External reports whether the scorer is a program or a judge model, which must be
// opened. Whoever names one can run code or reach the network.
func (s Spec) External() bool {
	name, _, _ := s.parts()
	return name == "command" || name == "judge"
}

// IsJudge reports whether the scorer is a judge model.
func (s Spec) IsJudge() bool {
	name, _, _ := s.parts()
	return name == "judge"
}

// Open prepares an External scorer. It starts nothing and sends nothing.
func (s Spec) Open(settings Settings) (*Outside, error) {
	o := &Outside{spec: s, timeout: cmp.Or(settings.Timeout, DefaultTimeout)}
	var err error
	switch name, argument, _ := s.parts(); name {
	case "command":
		o.grader, err = openProgram(argument, settings.Dir)
	case "judge":
		o.grader, err = parseJudge(argument, settings.Rubric)
	default:
		err = experiment.Invalidf("scorer %s is built in, and needs no opening", s)
	}
	if err != nil {
		return nil, err
	}
	return o, nil
}

// Key names the scores of the cases, so that they can be saved. It changes with the
// content of a program's files, and with a judge's rubric.
func (o *Outside) Key(cases []Case) string {
	hash := sha256.New()
	_ = json.NewEncoder(hash).Encode([]any{o.spec, o.grader.dependsOn(cases)}) // plain text always encodes
	return hex.EncodeToString(hash.Sum(nil))
}

// Score gives an outcome for each case, or fails for all.
func (o *Outside) Score(ctx context.Context, cases []Case) ([]Outcome, error) {
	select {
	case callSlots <- struct{}{}:
		defer func() { <-callSlots }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	limited, cancel := context.WithTimeout(ctx, o.timeout)
	defer cancel()
	outcomes, err := o.grader.grade(limited, cases)
	switch {
	case err == nil:
		return outcomes, nil
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case limited.Err() != nil:
		return nil, fmt.Errorf("scorer %s gave no score within %s; mend it, or raise timeout", o.spec, o.timeout)
	}
	return nil, fmt.Errorf("scorer %s: %w", o.spec, err)
}

func checkScore(score float64) error {
	if !(score >= 0 && score <= 1) {
		return fmt.Errorf("it gave the score %g; a score runs from 0 to 1", score)
	}
	return nil
}
