package server

import (
	"context"
	"errors"
	"sync"
	"time"

	"kvlab/engine/experiment"
	"kvlab/internal/recording"
	"kvlab/internal/store"
	"kvlab/server/protocol"
)

// task is a run under way. It belongs to the server, and outlives the socket that asked for it.
type task struct {
	id     store.RunID
	ctx    context.Context
	cancel context.CancelCauseFunc
	ended  chan struct{}
	// key and owners, the links that still want the result, are guarded by Server.runList.
	key    string
	owners map[string]bool

	mu      sync.Mutex
	state   snapshot
	changed signal
}

// snapshot is a run at one moment, under way or stored.
type snapshot struct {
	id store.RunID
	recording.Recording
	progress    experiment.Progress
	secondsLeft float64
	// interim has a study's scores so far, as JSON.
	interim []byte
	// merged says that an equal run has taken over this one's links.
	merged bool
}

func (t *task) change(do func(*snapshot)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	do(&t.state)
	t.changed.raise()
}

func (t *task) report(p experiment.Progress) { t.change(func(s *snapshot) { s.progress = p }) }

// look returns the task's state, and a channel that its next change closes.
func (t *task) look() (snapshot, <-chan struct{}) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.state, t.changed.next()
}

var errMerged = errors.New("an equal run has taken over")

// start stores a new run, and has work compute it in the background.
func (s *Server) start(c *standing, run protocol.Run, asked string, work func(*task) error) (link string, id store.RunID, err error) {
	// A script that leaves its streams must not take the room of all others.
	share := max(s.limits.Streams, s.limits.Queue/2)
	if err := c.started.enter(share, "this socket has its share of the queue, %d runs; try again when some have ended"); err != nil {
		return "", 0, err
	}
	if err := s.admit(); err != nil {
		c.started.leave()
		return "", 0, err
	}
	s.runList.Lock()
	defer s.runList.Unlock()
	run.State, run.Created = protocol.StateRunning, time.Now().UTC().Truncate(time.Millisecond)
	if id, link, err = s.store.Create(run, asked); err != nil {
		s.working.leave()
		c.started.leave()
		return "", 0, err
	}
	t := &task{id: id, ended: make(chan struct{}), owners: map[string]bool{link: true}}
	t.ctx, t.cancel = context.WithCancelCause(s.work)
	t.state.id, t.state.Run = id, run
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tasks[id] = t
	go func() {
		defer s.working.leave()
		err := safely(func() error { return work(t) })
		c.started.leave() // before the client can learn of the end
		s.finish(t, err)
	}()
	return link, id, nil
}

// finish stores a task's outcome, and only then lets its followers see it.
func (s *Server) finish(t *task, err error) {
	now, _ := t.look()
	run, outcome := now.Run, "reused"
	if !errors.Is(err, errMerged) {
		run.State, outcome = protocol.StateDone, protocol.StateDone
		if err != nil {
			run.State, run.Problem = protocol.StateFailed, s.problem(t.ctx, err)
		}
		if err := safely(func() error { return s.store.Finish(t.id, run, t.key, now.Parts) }); err != nil {
			run.State, run.Problem, run.Result, run.Report = protocol.StateFailed, s.problem(context.Background(), err), nil, nil
			s.log.Error("a run was not stored", "run", t.id, "error", errors.Join(err, s.store.Fail(t.id, run.Problem)))
		}
		if run.Problem != nil {
			outcome = run.Problem.Code
		}
	}
	s.mu.Lock()
	delete(s.tasks, t.id)
	s.mu.Unlock()
	seconds := time.Since(run.Created).Seconds()
	s.metrics.runs.WithLabelValues(run.Kind, outcome).Inc()
	s.metrics.runSeconds.WithLabelValues(run.Kind).Observe(seconds)
	if outcome == protocol.CodeFailed { // other messages may quote the prompt
		s.log.Error("a run failed", "run", t.id, "error", run.Problem.Message)
	}
	s.log.Info("run", "run", t.id, "kind", run.Kind, "model", run.Model, "outcome", outcome, "steps", run.Steps, "seconds", seconds)
	t.change(func(now *snapshot) { now.Run, now.merged = run, errors.Is(err, errMerged) })
	t.cancel(nil)
	close(t.ended)
}

// claim makes a task the one that computes a key. If another is doing so or has
// done so, that one gets the task's links, and the error is errMerged.
func (s *Server) claim(t *task, key string) error {
	if err := s.replaceDamaged(t, key); err != nil {
		return err
	}
	s.runList.Lock()
	defer s.runList.Unlock()
	if t.ctx.Err() != nil {
		return context.Cause(t.ctx)
	}
	// A task is stored before it is forgotten, so looking in this order misses none.
	other := s.findTask(func(other *task) bool { return other.key == key && other.ctx.Err() == nil })
	into, err := s.store.ByKey(key)
	switch {
	case other != nil:
		into = other.id
	case errors.Is(err, store.ErrNotFound):
		t.key = key
		return nil
	case err != nil:
		return err
	}
	if err := s.store.Merge(t.id, into); err != nil {
		return err
	}
	if other != nil {
		for link := range t.owners {
			other.owners[link] = true
		}
	}
	return errMerged
}

// replaceDamaged deletes the stored run of a key if it is damaged, and gives its links to the task.
func (s *Server) replaceDamaged(t *task, key string) error {
	stored, err := s.store.ByKey(key)
	if err == nil {
		err = s.limitCostly(t.ctx, func() error { return s.store.Verify(stored) })
	}
	switch {
	case errors.Is(err, store.ErrDamaged):
		s.log.Warn("a stored run is damaged, and is computed again", "run", stored)
		return s.store.Merge(stored, t.id)
	case errors.Is(err, store.ErrNotFound):
		return nil
	}
	return err
}

func (s *Server) findTask(match func(*task) bool) *task {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, t := range s.tasks {
		if match(t) {
			return t
		}
	}
	return nil
}

// resolve gives a link's run, and its task if it is under way.
func (s *Server) resolve(link string) (store.RunID, *task, error) {
	id, err := s.store.Resolve(link)
	return id, s.findTask(func(t *task) bool { return t.id == id }), err
}

// abandon stops a link's run unless another link waits for it. It returns the task, if it stopped one.
func (s *Server) abandon(link string) *task {
	s.runList.Lock()
	defer s.runList.Unlock()
	_, t, _ := s.resolve(link)
	if t == nil {
		return nil
	}
	delete(t.owners, link)
	if len(t.owners) > 0 {
		return nil
	}
	t.cancel(errCancelled)
	return t
}

// remove stops a link's run and deletes it.
func (s *Server) remove(ctx context.Context, link string) error {
	for {
		id, t, err := s.resolve(link)
		if err != nil {
			return err
		}
		if t == nil {
			return s.store.Delete(id)
		}
		t.cancel(errCancelled)
		if err := await(ctx, t.ended); err != nil {
			return err
		}
	}
}

// find returns a link's run as it is now, and its task if it is under way.
func (s *Server) find(link string) (snapshot, *task, error) {
	now, t, err := s.tryFind(link)
	if t == nil && (errors.Is(err, store.ErrNotFound) && now.id != 0 || now.Run.State == protocol.StateRunning) {
		// The run was just being started or merged. Failing that, its end could not be stored.
		s.runList.Lock()
		now, t, err = s.tryFind(link)
		s.runList.Unlock()
		if t == nil && now.Run.State == protocol.StateRunning {
			now.Run.State = protocol.StateFailed
			now.Run.Problem = protocol.Problemf(protocol.CodeDiskFull, "the end of this run could not be stored; free some disk space and run it again")
		}
	}
	now.Run.ID = link
	return now, t, err
}

func (s *Server) tryFind(link string) (now snapshot, t *task, err error) {
	if now.id, t, err = s.resolve(link); err != nil {
		return now, nil, err
	}
	if t != nil {
		now, _ = t.look()
		return now, t, nil
	}
	now.Parts = s.store.Parts(now.id)
	now.Run, err = s.store.Run(now.id)
	return now, nil, err
}

// view computes a view. Only the outline reads the rest of the run.
func (s *Server) view(ctx context.Context, link string, v protocol.View) (data []byte, err error) {
	if v.Name == protocol.ViewOutline {
		now, _, err := s.find(link)
		if err != nil {
			return nil, err
		}
		return now.Outline()
	}
	id, t, err := s.resolve(link)
	if err != nil {
		return nil, err
	}
	r := recording.Recording{Parts: s.store.Parts(id)}
	if t != nil {
		if now, _ := t.look(); now.Parts != nil {
			r = now.Recording
		}
	}
	err = s.limitCostly(ctx, func() error {
		data, err = r.View(v)
		return err
	})
	return data, err
}
