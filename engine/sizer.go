package engine

import (
	"cmp"
	"context"

	"kvlab/engine/backend"
	"kvlab/engine/experiment"
	"kvlab/engine/internal/cache"
	"kvlab/engine/internal/chat"
	"kvlab/engine/internal/evict"
	"kvlab/engine/internal/hub"
	"kvlab/engine/internal/resolve"
	"kvlab/engine/internal/text"
)

// Sizer works out what requests would take in memory, without the model's weights.
type Sizer struct {
	ModelInfo
	// model has no device, and cannot run.
	model *Model
}

// NewSizer reads the config of a hub id or folder. That is enough for specs that give
// tokens. progress may be nil.
func NewSizer(ctx context.Context, name string, progress func(experiment.Progress)) (*Sizer, error) {
	info, err := Inspect(ctx, name, progress)
	if err != nil {
		return nil, err
	}
	model := &Model{name: cmp.Or(name, experiment.DefaultModel), config: info.Config, pool: cache.NewPool(nil, info.Config)}
	return &Sizer{*info, model}, nil
}

// LoadTokenizer reads the tokenizer and the chat template too, for specs that give text.
func (s *Sizer) LoadTokenizer(ctx context.Context, progress func(experiment.Progress)) (*Tokenizer, error) {
	m := s.model
	dir, err := hub.Resolve(ctx, m.name, false, progress)
	if err != nil {
		return nil, err
	}
	m.tokenizer, m.template, err = loadText(dir)
	if err != nil {
		return nil, err
	}
	m.eos = m.tokenizer.EOS()
	return m.Tokenizer(), nil
}

func loadText(dir string) (*text.Tokenizer, *chat.Template, error) {
	tokenizer, err := text.Load(dir)
	if err != nil {
		return nil, nil, err
	}
	template, err := chat.Load(dir, tokenizer)
	return tokenizer, template, err
}

// Footprint is the memory of one request under one policy, if its replies run to MaxTokens.
type Footprint struct {
	experiment.LanePlan
	// PromptTokens is the length of the first prompt, and TotalTokens that to the end of the last reply.
	PromptTokens, TotalTokens int
	// PeakBytes is the most K and V that the request holds, its prefill included.
	// SteadyBytes is the most that it holds from one step to the next, once it has evicted.
	PeakBytes, SteadyBytes int64
	// ReservedBytes is what the engine sets aside when the request starts, and
	// SettledBytes what is left of that once it has evicted. They include the
	// policy's signals and a spare page for each head.
	ReservedBytes, SettledBytes int64

	// The request feeds so many prompt tokens, at most piece in a pass. It then takes
	// so many steps, and first evicts in the step settlesAt.
	reads, piece, steps, settlesAt int
}

// Footprints has an item for each lane of the spec, as if that lane ran alone.
func (s *Sizer) Footprints(spec experiment.Spec) (footprints []Footprint, err error) {
	defer recoverAs(&err)
	spec.Shadow, spec.Recurrence, spec.AnswerTurns = false, false, false
	if err := spec.Validate(); err != nil {
		return nil, err
	}
	j := &Job{model: s.model, spec: spec}
	if _, err := j.describe(); err != nil {
		return nil, err
	}
	for lane := range j.shown {
		footprints = append(footprints, j.footprint(lane))
	}
	return footprints, nil
}

func (j *Job) footprint(index int) Footprint {
	lane, shape := j.lanes[index], j.shape
	f := Footprint{
		LanePlan: lane.LanePlan, PromptTokens: shape.Prompt, TotalTokens: shape.Total,
		reads: shape.Prompt, piece: lane.PieceLimit(0, usualPassTokens/2), steps: j.steps,
	}
	// The bounds count the last token, which is never fed, and the one that a step adds before it evicts.
	before, after := lane.Entries(shape)
	steady := cmp.Or(after, shape.Total) - 1
	if before == shape.Total || lane.Truncate > 0 && len(lane.Stages) == 0 {
		before = min(before-1, max(steady, shape.Prompt))
	}
	bytes := func(entries int, t backend.Type) int64 {
		return int64(j.model.heads()*cache.Pages(entries)) * j.model.pool.PageBytes(t)
	}
	f.SteadyBytes = max(bytes(steady, lane.Type), j.steadyBytesByLayer(lane))
	f.PeakBytes = max(f.SteadyBytes, bytes(before, lane.Type), bytes(min(before, shape.Prompt), lane.FirstType()))

	evicted := make([]bool, len(j.lanes))
	evicted[index] = len(lane.Stages) > 0
	f.ReservedBytes = j.waveBytes([]int{index}, shape, nil)
	f.SettledBytes = min(f.ReservedBytes, j.waveBytes([]int{index}, shape, evicted))
	if cut := truncation(lane, j.first.prompt); cut[0] < cut[1] {
		f.reads -= cut[1] - cut[0]
	}
	if len(lane.Stages) > 0 {
		first := lane.Stages[0]
		f.settlesAt = map[string]int{resolve.AfterFirstToken: 1, resolve.EachWindow: first.Every}[first.When]
	}
	return f
}

// steadyBytesByLayer counts each layer's last page, which a mean over layers of different lengths can miss.
func (j *Job) steadyBytesByLayer(lane *evict.Blueprint) int64 {
	pages := 0
	for layer := range j.model.config.Layers {
		_, after := lane.EntriesIn(layer, j.shape)
		pages += j.model.config.KVHeads * cache.Pages(after-1)
	}
	return int64(pages) * j.model.pool.PageBytes(lane.Type)
}
