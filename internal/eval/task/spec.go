// Package task turns the description of a task into a stream of items: generated
// from a seed at any length, or read from a file. It runs no model; it is handed a
// function that counts tokens.
package task

import (
	"cmp"
	"encoding/json"
	"fmt"
	"iter"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"kvlab/engine/experiment"
	"kvlab/internal/eval/score"
	"kvlab/internal/eval/table"
)

// Limits of a task.
const (
	MaxItems  = 1_000_000
	MaxLength = 1 << 20
)

// Spec describes a task. In a file it may also be a bare kind or a bare path.
type Spec struct {
	// Name is what reports call the task.
	Name string `json:"name,omitempty"`
	// Kind is a generator or a file's format. With a File and no Kind, the columns tell.
	Kind string `json:"kind,omitempty"`
	File string `json:"file,omitempty"`
	// Items is how many to generate, or how many to take from the top of the file.
	Items     int        `json:"items,omitempty"`
	Scorer    score.Spec `json:"scorer,omitempty"`
	MaxTokens int        `json:"max_tokens,omitempty"`
	// Question is "hidden", the default, if eviction runs before the question is read, or "seen".
	// A chat's is hidden only if this says so.
	Question string `json:"question,omitempty"`
	// Stop ends each reply before the first of these strings.
	Stop []string `json:"stop,omitempty"`
	// Rubric tells a judge model what a good reply is.
	Rubric string `json:"rubric,omitempty"`
	// Timeout is how many seconds a program or a judge has for one item.
	Timeout float64 `json:"timeout,omitempty"`
	// Prefill is how many tokens of each passage of perplexity are its prompt, and not scored.
	Prefill int `json:"prefill,omitempty"`

	// The settings of generators. Items go through each Length at each Depth in turn.
	Seed   int64  `json:"seed,omitempty"`
	Length []int  `json:"length,omitempty"`
	Depth  []int  `json:"depth,omitempty"`
	Filler string `json:"filler,omitempty"`
	Value  string `json:"value,omitempty"`
	Digits int    `json:"digits,omitempty"`
	Keys   int    `json:"keys,omitempty"`
	Values int    `json:"values,omitempty"`
	// Queries is how many things are asked for.
	Queries int `json:"queries,omitempty"`
	Hops    int `json:"hops,omitempty"`
	Chains  int `json:"chains,omitempty"`
	// Order is "route", the default, or "shuffled": how a trail's signs stand in the text.
	Order string `json:"order,omitempty"`
	// Copies is how many retrieved chunks hold each sentence.
	Copies int `json:"copies,omitempty"`

	// Columns says which column plays a part, where its name does not.
	Columns map[string]string `json:"columns,omitempty"`
	// Template builds a part from text with {{column}} in it.
	Template map[string]string `json:"template,omitempty"`
	// Tags are the columns that are carried into the results.
	Tags []string `json:"tags,omitempty"`
	// Turns is "last", the default, to score a logged chat's last reply, or "all".
	Turns string `json:"turns,omitempty"`
	Raw   *bool  `json:"raw,omitempty"`
	// Truncate cuts the middle out of a context or prompt of more tokens than this.
	Truncate int `json:"truncate,omitempty"`
	// Decimal is "point" or "comma", for answers such as 1,234 that could be either.
	Decimal string `json:"decimal,omitempty"`
	// BadRows is "refuse", the default, or "skip", which names each and goes on.
	BadRows string `json:"bad_rows,omitempty"`
}

// Env is what a task needs from its surroundings.
type Env struct {
	// Count gives the number of tokens in a text.
	Count func(text string) int
	// Rough says that Count only guesses, so nothing is refused on its word.
	Rough bool
	// Dir is the folder that relative paths start from.
	Dir string
	// Open, if set, takes the place of os.Open, to confine or refuse files.
	Open func(path string) (*os.File, error)
	// Note, if set, is told of rows that are passed over and guesses that are made.
	Note func(string)
	// AllowScorer decides whether a scorer may run a program or call a judge. With nil, none may.
	AllowScorer func(score.Spec) error
}

// UnmarshalJSON reads a mapping, a kind or a path.
func (s *Spec) UnmarshalJSON(data []byte) error {
	var text string
	if json.Unmarshal(data, &text) == nil {
		*s = Spec{Kind: word(text)}
		if strings.ContainsAny(text, `./\`) {
			*s = Spec{File: text}
		}
		return nil
	}
	type plain Spec
	*s = Spec{}
	err := experiment.Decode(data, (*plain)(s))
	// How a word is spelled must not change a study's id.
	for _, w := range []*string{&s.Kind, &s.Question, &s.Filler, &s.Value, &s.Order, &s.Turns, &s.Decimal, &s.BadRows} {
		*w = word(*w)
	}
	return err
}

func (s Spec) kind() string { return word(s.Kind) }

// word forgives letter case, and a dash or a space for an underscore.
func word(text string) string { return table.Name(text) }

// Label is the task's name: its own, else its kind, else its file's.
func (s Spec) Label() string {
	base, _, _ := strings.Cut(filepath.Base(s.File), ".")
	return cmp.Or(s.Name, s.kind(), base, "task")
}

// Generators lists the kinds that make their own items.
func Generators() []string { return slices.Sorted(maps.Keys(generators)) }

// Kinds lists the generators and the formats.
func Kinds() []string {
	return slices.Concat(Generators(), slices.Sorted(maps.Keys(formats)), []string{kindPerplexity})
}

// Read streams the items, afresh each time that it is ranged over. An error is the
// last thing that it yields; a file's bad rows come together, after its good ones.
func (s Spec) Read(env Env) iter.Seq2[Item, error] {
	return func(yield func(Item, error) bool) {
		if err := s.Check(); err != nil {
			yield(Item{}, err)
		} else if err := s.read(env, func(it Item) bool { return yield(it, nil) }); err != nil {
			yield(Item{}, fmt.Errorf("task %s: %w", s.Label(), err))
		}
	}
}

func (s Spec) read(env Env, emit func(Item) bool) error {
	outside, err := s.openScorer(env)
	if err != nil {
		return err
	}
	finish := func(it Item) bool {
		it.outside = outside
		return emit(s.finish(it))
	}
	if _, generated := generators[s.kind()]; generated {
		return s.generate(env, finish)
	}
	return s.readFile(env, finish)
}

// finish applies the settings that all kinds share.
func (s Spec) finish(it Item) Item {
	it.Task, it.Scorer = s.Label(), cmp.Or(s.Scorer, it.Scorer)
	in := &it.Input
	if in.Reply == "" {
		in.MaxTokens = cmp.Or(s.MaxTokens, in.MaxTokens, experiment.DefaultMaxTokens)
	}
	if len(s.Stop) > 0 {
		in.Stop = s.Stop
	}
	if in.Context != "" && s.seen() {
		gap := "\n\n"
		if in.Raw {
			gap = ""
		}
		in.Prompt, in.Context, in.Question = in.Context+gap+in.Question, "", ""
	}
	question := "seen"
	if in.Question != "" {
		question = "hidden"
	}
	it.tag(TagQuestion, cmp.Or(it.Tags[TagQuestion], question))
	return it
}

func (s Spec) seen() bool { return word(s.Question) == "seen" }
