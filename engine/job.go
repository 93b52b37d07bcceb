package engine

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"

	"kvlab/engine/backend"
	"kvlab/engine/experiment"
	"kvlab/engine/internal/evict"
	"kvlab/engine/internal/resolve"
	"kvlab/engine/policy"
)

// Job is a spec that is known to be able to run on a model. It can run any number of times.
type Job struct {
	model *Model
	spec  experiment.Spec
	first *turn
	rules *replyRules
	// splices says that later prompts can be made without rendering the whole chat.
	splices bool
	// notes say what was ignored or changed.
	notes []string
	shape resolve.Shape
	// steps bounds the run, and total is the length of which a budget is a share.
	steps, total int
	// lanes has the spec's lanes, the first shown of them, and then a hidden full lane if one is needed.
	lanes []*evict.Blueprint
	shown int
	// full is the index of the reference lane, or -1.
	full int
	// waves has the indices of the lanes that run together.
	waves [][]int
}

// Prepare encodes the prompt, works out the budgets and plans memory. It does not read spec.Model.
func (m *Model) Prepare(spec experiment.Spec) (job *Job, err error) {
	defer recoverAs(&err)
	if err := spec.Validate(); err != nil {
		return nil, err
	}
	if err := m.settleWeights(&spec); err != nil {
		return nil, err
	}
	if err := m.refuseOversize(spec); err != nil {
		return nil, err
	}
	j := &Job{model: m, spec: spec}
	size, err := j.describe()
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(j.checkTypes(), j.checkLength(size)); err != nil {
		return nil, err
	}
	j.waves, err = j.groupWaves()
	if err != nil {
		return nil, err
	}
	return j, nil
}

// describe works out all of a job that needs no device: its text, its lengths and its lanes.
func (j *Job) describe() (outline, error) {
	if err := j.encodeInput(); err != nil {
		return outline{}, err
	}
	size, err := j.measure()
	if err != nil {
		return size, err
	}
	return size, j.resolve(j.env(size))
}

// checkTypes refuses a type of cache that the device has not declared.
func (j *Job) checkTypes() error {
	for _, lane := range j.lanes {
		if lane.Type == backend.FP8 && backend.Supported(j.model.backend)&backend.FeatureFP8 == 0 {
			return experiment.Invalidf("%s has no fp8 cache, which lane %s asks for; use cache: q8, or the CPU", j.model.Device(), lane.Label)
		}
	}
	return nil
}

// encodeInput sets the first turn, and the rules by which replies end.
func (j *Job) encodeInput() error {
	m, chat := j.model, openConversation(j.spec)
	p, err := m.firstPrompt(j.spec, chat)
	if err != nil {
		return err
	}
	if p.context == 0 {
		return experiment.Invalidf("the prompt or context has no tokens; give it some text")
	}
	given, err := m.givenReply(j.spec)
	if err != nil {
		return err
	}
	j.spec.MaxTokens = cmp.Or(len(given), j.spec.MaxTokens, experiment.DefaultMaxTokens)
	j.rules, err = m.replyRules(j.spec)
	if err != nil {
		return err
	}
	j.first, err = j.newTurn(0, chat, p)
	if err == nil && given != nil {
		j.first.given = given
	}
	return err
}

// measure outlines the whole run, and sets the job's lengths from that.
func (j *Job) measure() (outline, error) {
	m, first := j.model, j.first.prompt
	size, err := m.outline(j.spec, j.first.chat, first)
	if err != nil {
		return size, err
	}
	if id := slices.Max(slices.Concat(size.whole.IDs, j.first.given, j.rules.closing)); int(id) >= m.config.Vocab {
		return size, experiment.Invalidf("the tokenizer gives token %d, and the weights have only %d; check that the files are of one model", id, m.config.Vocab)
	}
	n := len(first.IDs)
	j.shape = resolve.Shape{Prompt: n, Total: size.longest, Late: max(n-first.context, size.turn), Reply: size.reply, Turns: !j.first.chat.last()}
	j.steps, j.total, j.notes = size.steps, size.total, size.whole.Notes
	j.splices = j.canSplice(size.whole)
	return size, nil
}

// env is what the job's policies are resolved against.
func (j *Job) env(size outline) resolve.Env {
	env := resolve.Env{
		Config: j.model.config, Cache: cacheType(j.spec), Budget: j.spec.Budget, MaxTokens: j.spec.MaxTokens, Seed: j.seed(),
		Context: size.lastPrompt, Prompt: size.lastPrompt, Total: size.total,
		Locate: func(pins []experiment.Pin) (resolve.Spans, error) { return j.locateAll(pins, size) },
		Device: j.model.pool.Device,
	}
	if env.Device != nil { // A Sizer has read no weights.
		env.Digest = j.model.Digest
	}
	if j.model.tokenizer != nil {
		env.Text = jobText{j}
	}
	if j.first.chat.last() {
		env.Context = j.first.prompt.context
	}
	return env
}

// long is the run's one choice of LongRoPE's factors, as cached keys are never rotated again.
func (j *Job) long() bool {
	config := &j.model.config
	return config.LongRotations != nil && j.shape.Total-1 > config.ShortContext
}

func (j *Job) seed() uint64 { return backend.Mix(0, uint64(j.spec.Seed)) }

// sampling is how every lane chooses token n of a turn.
func (j *Job) sampling(turn, n int) backend.Predict {
	return backend.Predict{
		Temperature: float32(j.spec.Temperature), TopP: cmp.Or(float32(j.spec.TopP), 1), TopK: j.spec.TopK,
		Key: backend.Mix(backend.Mix(^j.seed(), uint64(turn)), uint64(n)), Force: noToken, Against: -1,
	}
}

// locateAll finds pins in the whole conversation, so that one that cannot fit is refused at once.
func (j *Job) locateAll(pins []experiment.Pin, size outline) (resolve.Spans, error) {
	for _, pin := range pins {
		if pin.Range != nil && pin.Range[0] >= size.total {
			return nil, experiment.Invalidf("the pinned range %v starts beyond the last position, %d; lower it", pin.Range, size.total-1)
		}
	}
	return size.whole.locate(pins, j.seed(), true)
}

func resolveLanes(spec experiment.Spec, env resolve.Env) ([]*evict.Blueprint, error) {
	var lanes []*evict.Blueprint
	taken := map[string]bool{}
	for _, p := range spec.Lanes() {
		p, env.ReadFile = policy.Detach(p)
		plan, err := evict.Resolve(p, env)
		if err != nil {
			return nil, err
		}
		if plan.Hindsight && len(spec.Turns) > 0 {
			return nil, experiment.Invalidf("policy %s reads the full cache's future, which turns make ambiguous; give the conversation as messages", p.Name)
		}
		for label, n := plan.Label, 2; taken[plan.Label]; n++ {
			plan.Label = fmt.Sprintf("%s #%d", label, n)
		}
		taken[plan.Label] = true
		lanes = append(lanes, plan)
	}
	return lanes, nil
}

func (j *Job) resolve(env resolve.Env) (err error) {
	j.lanes, err = resolveLanes(j.spec, env)
	if err != nil {
		return err
	}
	for _, lane := range j.lanes {
		if lane.Sparse && len(lane.SparseLayers()) == 0 {
			note := fmt.Sprintf("lane %s reads every page, as each layer of this model has a window or is one of its dense layers", lane.Label)
			j.notes = append(slices.Clip(j.notes), note)
		}
	}
	j.shown, j.full = len(j.lanes), slices.IndexFunc(j.lanes, (*evict.Blueprint).Reference)
	if j.full < 0 && (j.spec.Recurrence || slices.ContainsFunc(j.lanes, j.needsFull)) {
		hidden, err := evict.Resolve(experiment.Policy{Name: "full"}, env)
		j.full, j.lanes = len(j.lanes), append(j.lanes, hidden)
		return err
	}
	return nil
}

// needsFull reports whether a lane must run beside the full lane.
func (j *Job) needsFull(lane *evict.Blueprint) bool { return j.spec.Shadow || lane.Hindsight }

func (j *Job) checkLength(size outline) error {
	limit, longest := j.model.config.Context, 0
	for _, lane := range j.lanes {
		// A lane that cuts or renumbers never sees the far positions.
		length := size.longest - 1
		if lane.Renumbers() {
			length = min(length, lane.Widest(j.shape))
		} else if lane.Truncate > 0 {
			length = min(length, lane.Truncate+j.shape.Late+j.shape.Reply)
		}
		longest = max(longest, length)
	}
	switch {
	case j.steps > experiment.MaxSteps && len(j.spec.Turns) == 0:
		return experiment.Invalidf("the reply has %d tokens, and the limit is %d; shorten it", j.steps, experiment.MaxSteps)
	case j.steps > experiment.MaxSteps:
		return experiment.Invalidf("the conversation may take %d steps, and the limit is %d; lower max_tokens or remove turns", j.steps, experiment.MaxSteps)
	case longest <= limit:
		return nil
	case j.shape.Prompt > limit && !slices.ContainsFunc(j.lanes, func(l *evict.Blueprint) bool { return l.Truncate == 0 }):
		return experiment.Invalidf("truncate and the reply may reach %d tokens, and the model's context is %d; lower budget or max_tokens by %d", longest, limit, longest-limit)
	case j.shape.Prompt > limit:
		return experiment.Invalidf("the prompt has %d tokens, and the model's context is %d; shorten it, or cut it in every lane with truncate, without shadow or recurrence", j.shape.Prompt, limit)
	case j.replyGiven():
		return experiment.Invalidf("the prompt's %d tokens and the reply's %d exceed the model's context of %d; shorten one of them",
			j.shape.Prompt, len(j.first.given), limit)
	case j.first.chat.last() && !j.first.chat.logged():
		return experiment.Invalidf("the prompt's %d tokens and max_tokens %d exceed the model's context of %d; lower max_tokens to %d",
			j.shape.Prompt, j.spec.MaxTokens, limit, limit-j.shape.Prompt+1)
	}
	return experiment.Invalidf("the conversation may reach %d tokens, and the model's context is %d; lower max_tokens or remove turns", size.longest, limit)
}

// Plan describes the run to come.
func (j *Job) Plan() experiment.Plan {
	m := j.model
	p := experiment.Plan{
		Model: m.name, Device: m.Device(), Layers: m.config.Layers, KVHeads: m.config.KVHeads,
		Prompt: convertIDs[int](j.first.prompt.IDs), Pieces: m.pieces(j.first.prompt.IDs), MaxSteps: j.steps, Full: j.shownFull(),
		Notes: j.notes, Windows: windowsOf(&m.config),
	}
	if j.hidesQuestion() {
		p.QuestionAt = j.first.prompt.context
	}
	for _, lane := range j.lanes[:j.shown] {
		p.Lanes = append(p.Lanes, lane.LanePlan)
	}
	return p
}

func (j *Job) hidesQuestion() bool { return j.first.prompt.context < len(j.first.prompt.IDs) }

func (j *Job) replyGiven() bool { return j.first.given != nil && len(j.spec.Turns) == 0 }

func (j *Job) shownFull() int {
	if j.full < j.shown {
		return j.full
	}
	return -1
}

// comparedWith is the lane from which the others can diverge, or -1. A hidden full lane counts only with a shadow.
func (j *Job) comparedWith() int {
	if j.spec.Shadow {
		return j.full
	}
	return j.shownFull()
}

// resultFormat is part of a job's key. Raise it when results gain a field, so that a stored one that lacks it is not reused.
const resultFormat = 2

// Key is equal for jobs that must give equal results: it covers the resolved spec,
// the prompt's ids, the model's digest and the numerics.
func (j *Job) Key() (string, error) {
	digest, err := j.model.Digest()
	if err != nil {
		return "", err
	}
	spec := j.spec
	spec.Model, spec.Policies, spec.Sweep, spec.Cache = "", nil, nil, cacheType(spec).String()
	if !spec.Recurrence { // the lanes have their own budgets, but the analysis takes its threshold from this one
		spec.Budget = experiment.Budget{}
	}
	parts := []any{resultFormat, digest, j.model.Numerics(), spec, j.first.prompt.IDs}
	for _, lane := range j.lanes[:j.shown] {
		parts = append(parts, lane.LanePlan, lane.Pins, lane.Identity)
	}
	hash := sha256.New()
	if err := json.NewEncoder(hash).Encode(parts); err != nil {
		return "", err
	}
	return hex.EncodeToString(hash.Sum(nil)), nil
}

// Bytes is the most memory that the job reserves at once.
//
// Deprecated: it serves the engine's own tests. Sizer.Footprints says what a request takes.
func (j *Job) Bytes() (most int64) {
	for _, wave := range j.waves {
		most = max(most, j.waveBytes(wave, j.shape, nil))
	}
	return most
}
