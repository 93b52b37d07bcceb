package engine

import (
	"slices"
	"time"

	"kvlab/engine/experiment"
)

// wave is the lanes that are in memory together: one lockstep loop, with its reservation.
type wave struct {
	owner *run
	loop  lockstep
	lanes []*lane
	// full is nil if the full lane is not among them.
	full *lane
	// members has each lane's index in the job.
	members []int
	memory  *reservation
	// prefixTokens and prefixBytes are what the prefix cache supplied.
	prefixTokens int
	prefixBytes  int64
}

func (r *run) newWave(members []int) *wave {
	w := &wave{owner: r, loop: lockstep{ctx: r.ctx, job: r.job}, members: members}
	for _, i := range members {
		l := newLane(r.job.lanes[i], i)
		if i < len(r.options.Script) {
			l.script = r.options.Script[i]
		}
		if i == r.job.full {
			w.full = l
		}
		w.lanes = append(w.lanes, l)
	}
	w.observe(prefillReporter{report: r.progress})
	return w
}

func (w *wave) observe(o observer) { w.loop.observers = append(w.loop.observers, o) }

// run waits for memory, and then runs the lanes to their end.
func (w *wave) run() error {
	r, model := w.owner, w.owner.job.model
	asked := time.Now()
	memory, err := model.admission.reserve(r.ctx, r.job.waveBytes(w.members, r.job.shape, nil), func() {
		r.progress(experiment.Progress{Phase: "waiting"})
	})
	if err != nil {
		return err
	}
	w.memory = memory
	defer memory.release()
	r.stats.WaitSeconds += time.Since(asked).Seconds()

	model.batcher.join()
	defer model.batcher.leave()
	defer w.loop.release()
	if err := w.loop.start(w.lanes); err != nil {
		return err
	}
	if err := w.usePrefixes(); err != nil {
		return err
	}
	return w.loop.run()
}

// usePrefixes starts from the prefix cache, if it is on, and then has it make room for the wave.
func (w *wave) usePrefixes() error {
	job := w.owner.job
	defer job.model.trimPrefixes()
	if w.owner.options.NoPrefix || !job.model.admission.keepsPrefixes() {
		return nil
	}
	user := newPrefixUser(job, w.lanes)
	w.observe(user)
	i := slices.IndexFunc(w.loop.branches, user.plain)
	if i < 0 {
		return nil
	}
	trunk := w.loop.branches[i]
	if err := user.resume(trunk); err != nil {
		return err
	}
	w.prefixTokens, w.prefixBytes = trunk.fed, trunk.cache.Bytes()
	return w.loop.slideResumed(trunk)
}

// prefillReporter tells how far a prompt has been read.
type prefillReporter struct {
	inattentive
	report func(experiment.Progress)
}

func (p prefillReporter) prefilling(b *branch) {
	p.report(experiment.Progress{Phase: "prefill", Done: int64(b.fed), Total: int64(b.promptEnd())})
}

// memoryReturner gives back what a wave reserved for prompts since evicted, and for lanes that have ended.
type memoryReturner struct {
	inattentive
	wave *wave
	// running and hasEvicted are as they stood when the reservation was last worked out.
	running    []int
	hasEvicted []bool
}

func (m *memoryReturner) stepped(s *lockstep) error {
	var running []int
	evicted := make([]bool, len(s.job.lanes))
	for _, l := range m.wave.lanes {
		// A lane's shadow may outlast it.
		if l.branch != nil || s.job.spec.Shadow {
			running = append(running, l.index)
			evicted[l.index] = l.record.result.Evicted > 0
		}
	}
	if !slices.Equal(running, m.running) || !slices.Equal(evicted, m.hasEvicted) {
		m.running, m.hasEvicted = running, evicted
		m.wave.memory.shrinkTo(s.job.waveBytes(running, s.job.shape, evicted))
	}
	return nil
}
