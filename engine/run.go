package engine

import (
	"context"
	"slices"
	"time"

	"kvlab/engine/experiment"
)

// RunOptions says what a run reports as it goes. Callbacks come from the caller's
// goroutine, and hold up other runs on the model until they return.
type RunOptions struct {
	Progress func(experiment.Progress)
	// Step gets each step in order. If lanes run in waves, all steps come after the last wave.
	Step func(experiment.Step)
	// Trace adds Step.Trace, and Kept adds LaneResult.Kept.
	Trace, Kept bool
	// CutsApart has a trace give what truncate removes as one range, and not position by position.
	CutsApart bool
	// NoPrefix keeps the run from reading or filling the prefix cache.
	NoPrefix bool
	// Watch follows some heads, and a position in them. It implies Trace.
	Watch *experiment.Watch
	// Script, if not nil, has one entry for each lane.
	Script []LaneScript
	// Dump, if not nil, gets the numbers behind the steps.
	Dump *Dump
}

// LaneScript forces what a lane does, so as to replay it. Either part may be nil.
type LaneScript struct {
	// Tokens are taken in place of the lane's own choices.
	Tokens []int
	// Evicted gives, for each head, the positions to drop at the end of a step, in
	// place of the policy's. Evictions inside a prompt are still the policy's.
	Evicted func(step int) [][]int32
}

// run is the state of one call of Job.Run.
type run struct {
	ctx     context.Context
	job     *Job
	options RunOptions
	began   time.Time
	steps   *stepStream
	// future is each head's summed attention at the end of the full lane, if some lane has hindsight.
	future [][]float32

	// lanes has the result of each of the job's lanes, a hidden one too.
	lanes      []experiment.LaneResult
	recurrence *experiment.Recurrence
	stats      experiment.Stats
}

// Run runs the job. If it fails after some lanes have ended, it returns a Result
// beside the error, in which those lanes have a Stop.
func (j *Job) Run(ctx context.Context, o RunOptions) (*experiment.Result, error) {
	if err := j.checkOptions(o); err != nil {
		return nil, err
	}
	o.Trace = o.Trace || o.Watch != nil
	r := &run{ctx: ctx, job: j, options: o, began: time.Now()}
	r.steps = newStepStream(r)
	for _, lane := range j.lanes {
		r.lanes = append(r.lanes, experiment.LaneResult{LanePlan: lane.LanePlan})
	}
	err := r.runWaves()
	result := r.result()
	if err != nil && !slices.ContainsFunc(result.Lanes, func(l experiment.LaneResult) bool { return l.Stop != "" }) {
		return nil, err
	}
	return result, err
}

func (j *Job) checkOptions(o RunOptions) error {
	config := j.model.config
	if w := o.Watch; w != nil && (w.Layer < -1 || w.Layer >= config.Layers || w.Head < -1 || w.Head >= config.KVHeads) {
		return experiment.Invalidf("there is no layer %d, head %d; the model has %d layers of %d KV heads", w.Layer, w.Head, config.Layers, config.KVHeads)
	}
	if o.Script != nil && len(o.Script) != j.shown {
		return experiment.Invalidf("the script has %d lanes and the experiment %d", len(o.Script), j.shown)
	}
	for _, s := range o.Script {
		if slices.ContainsFunc(s.Tokens, func(id int) bool { return id < 0 || id >= config.Vocab }) {
			return experiment.Invalidf("the script has a token outside the vocabulary of %d", config.Vocab)
		}
	}
	if o.Dump != nil {
		return j.checkDump(o.Dump)
	}
	return nil
}

func (r *run) runWaves() (err error) {
	defer recoverAs(&err)
	if slices.ContainsFunc(r.job.lanes, hasHindsight) {
		r.future, err = r.finalAttention()
		if err != nil {
			return err
		}
	}
	for number, members := range r.job.waves {
		if err := r.runWave(number, members); err != nil {
			return err
		}
	}
	r.steps.flush()
	return nil
}

// runWave runs some lanes under the observers that the spec and the options ask for.
func (r *run) runWave(number int, members []int) error {
	w, job := r.newWave(members), r.job
	publisher := &stepPublisher{run: r, lanes: w.lanes, number: number}
	if job.spec.Shadow {
		w.observe(newShadows(w.lanes, w.full, r.options.Trace))
	}
	if job.spec.Recurrence && w.full != nil {
		w.observe(newRecurrence(job, w.full, func(report *experiment.Recurrence) { r.recurrence = report }))
	}
	if r.future != nil && w.full != nil {
		w.observe(newHindsight(w.full, r.future, job.model.config.KVHeads))
	}
	if job.spec.AnswerTurns && len(job.spec.Turns) > 0 {
		w.observe(answerer{})
	}
	if r.options.Trace {
		publisher.tracer = newTracer(job.model, w.lanes, w.full, r.options)
		w.observe(publisher.tracer)
	}
	if r.options.Kept {
		w.observe(keptLister{kvHeads: job.model.config.KVHeads})
	}
	for _, l := range w.lanes {
		if r.dumps(l.index) {
			w.observe(newDumper(job, r.options.Dump, l))
		}
	}
	w.observe(publisher)
	w.observe(&memoryReturner{wave: w})
	defer r.collect(w, number)
	return w.run()
}

// dumps reports whether a lane is yet to be dumped. The full lane may run in several waves.
func (r *run) dumps(lane int) bool {
	d := r.options.Dump
	return d != nil && slices.Contains(chosen(d.Lanes, r.job.shown), lane) && r.lanes[lane].Stop == ""
}

// collect takes the results of a wave's lanes that ended.
func (r *run) collect(w *wave, number int) {
	if number == 0 {
		r.stats.PrefixTokens, r.stats.PrefixBytes = w.prefixTokens, w.prefixBytes
	}
	for _, l := range w.lanes {
		if l.record.result.Stop != "" {
			r.lanes[l.index] = l.record.result
		}
	}
}

func (r *run) progress(p experiment.Progress) {
	if r.options.Progress != nil {
		r.options.Progress(p)
	}
}

func (r *run) result() *experiment.Result {
	j := r.job
	lanes := r.lanes[:j.shown]
	for i := range lanes {
		lanes[i].FirstDivergence = r.firstDivergence(lanes[i].Tokens)
		if len(j.spec.Turns) == 0 {
			lanes[i].Turns = nil
		}
	}
	r.stats.Waves, r.stats.Seconds = len(j.waves), time.Since(r.began).Seconds()
	return &experiment.Result{
		Model: j.model.name, Device: j.model.Device(), Weights: j.spec.Weights,
		PromptTokens: len(j.first.prompt.IDs), QuestionHidden: j.hidesQuestion(), ReplyGiven: j.replyGiven(),
		Lanes: lanes, Recurrence: r.recurrence, Stats: r.stats, Notes: j.notes,
	}
}

// firstDivergence is the first step at which tokens differ from the full lane's, whichever wave that ran in.
func (r *run) firstDivergence(tokens []int) *int {
	full := r.job.comparedWith()
	if full < 0 {
		return nil
	}
	want := r.lanes[full].Tokens
	if n := commonPrefix(tokens, want); n < min(len(tokens), len(want)) {
		return &n
	}
	return nil
}
