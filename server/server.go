// Package server serves kvlab's notebook and its API: a websocket that runs
// experiments and studies, REST for what is stored, and OpenAI's routes for a policy
// in production. Package protocol has the frames and routes, and package client speaks them.
//
// The server runs whatever policies are registered with package policy, so a
// program that registers its own serves them with one call of ListenAndServe.
package server

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"time"

	"kvlab/engine"
	"kvlab/engine/experiment"
	"kvlab/internal/store"
	"kvlab/server/protocol"
)

// Options configure a Server. The zero value serves this machine alone, on the CPU.
type Options struct {
	// Data is the folder of the database; the default is ~/.local/share/kvlab.
	Data string
	// Notebooks is the folder of notebook files; the default is notebooks in Data.
	Notebooks string
	// Model, a hub id or a folder, runs the specs that name none.
	Model string
	// Models, if set, are the only others that clients may name. Else any hub id will do.
	Models []string
	// Folders are where clients may name task files and certificates.
	Folders []string
	// Scorers are the programs and judges that a study may name, each written as the study must write it.
	Scorers []string
	// Engine says how models are loaded. Its Progress is not used, and without
	// PrefixBytes there is no prefix cache.
	Engine engine.Options

	// Serve gives names, for the model of OpenAI's routes, to certificates' files and to
	// policies written as POLICY or MODEL@POLICY.
	Serve map[string]string
	// Audit is the share, from 0 to 1, of their requests that also run the full cache.
	Audit float64
	// KeepAudited stores those requests as task files, and each disagreement as an experiment.
	KeepAudited bool

	// Token, if set, is needed for all but reading a link. Without one, the server
	// refuses every request that is not from this machine.
	Token string
	// URL is the address that users type, if the server cannot know it: behind a
	// proxy, or under a DNS name. Its path becomes the server's root.
	URL string
	// Limits has the default for each field that is 0. Depth is fixed.
	Limits protocol.Limits

	// Logger gets no token, link or prompt. The default is slog's.
	Logger *slog.Logger
	// Version is shown to clients.
	Version string
}

// DefaultLimits returns the limits of a server whose Options set none.
func DefaultLimits() protocol.Limits {
	l, _ := withDefaults(protocol.Limits{}) // none is negative
	return l
}

func withDefaults(l protocol.Limits) (protocol.Limits, error) {
	l = protocol.Limits{
		FrameBytes:     cmp.Or(l.FrameBytes, 8<<20),
		Depth:          experiment.MaxDepth,
		PromptTokens:   cmp.Or(l.PromptTokens, 1<<18),
		Lanes:          cmp.Or(l.Lanes, experiment.MaxLanes),
		Steps:          cmp.Or(l.Steps, experiment.MaxSteps),
		Rate:           cmp.Or(l.Rate, 500),
		Sockets:        cmp.Or(l.Sockets, 512),
		Streams:        cmp.Or(l.Streams, 64),
		Running:        cmp.Or(l.Running, 4),
		Queue:          cmp.Or(l.Queue, 256),
		RecordingBytes: cmp.Or(l.RecordingBytes, 2<<30),
		StoredBytes:    cmp.Or(l.StoredBytes, 20<<30),
	}
	if min(l.PromptTokens, l.Lanes, l.Steps, l.Rate, l.Sockets, l.Streams, l.Running, l.Queue) < 0 || min(l.FrameBytes, l.RecordingBytes, l.StoredBytes) < 0 {
		return l, experiment.Invalidf("a limit is negative; give a positive number, or 0 for the default")
	}
	if l.Lanes > experiment.MaxLanes || l.Steps > experiment.MaxSteps {
		return l, experiment.Invalidf("the engine runs at most %d lanes and %d steps; those limits can only be lowered", experiment.MaxLanes, experiment.MaxSteps)
	}
	return l, nil
}

var errStopping = protocol.Problemf(protocol.CodeStopping, "the server was stopped before this could finish; run it again when it is back")

// Server is an http.Handler. It must be closed.
type Server struct {
	options   Options
	limits    protocol.Limits
	log       *slog.Logger
	store     *store.Store
	guard     *guard
	models    *models
	notebooks *notebookFolder
	uploads   *uploadFolder
	metrics   *metrics
	routes    *http.ServeMux
	// Studies have a queue of their own, so that none holds up a notebook.
	queue, studyQueue *queue
	// costly bounds the requests that tokenize, or compute views or exports.
	costly chan struct{}

	// work ends runs, and open ends sockets.
	work, open context.Context
	stopWork   context.CancelCauseFunc
	hangUp     context.CancelFunc
	// working counts admitted work, streaming the streams that report on it, and connected the sockets.
	working, streaming, connected group

	// runList is held while the store and tasks disagree on which runs exist.
	runList sync.Mutex
	mu      sync.Mutex
	tasks   map[store.RunID]*task

	// served has the operator's names. completions stands in the queue for all clients of OpenAI's routes.
	served      map[string]*target
	completions standing
	started     time.Time
	// auditing counts the audits under way, and keeping is held while one writes to a task file.
	auditing group
	keeping  sync.Mutex

	// followed has the runs that streams are following, and encoded the JSON of the
	// plans and results that they are sending.
	followed shared[store.RunID, followed]
	encoded  shared[any, []byte]

	closed func() error
}

// New opens the data folder, which one server at a time can use. Models are loaded
// when they are first needed.
func New(o Options) (_ *Server, err error) {
	if o.Data == "" {
		if o.Data, err = store.DefaultDir(); err != nil {
			return nil, err
		}
	}
	o.Model = cmp.Or(o.Model, experiment.DefaultModel)
	if o.Engine.Backend == nil {
		o.Engine.Backend = engine.CPU(0)
	}
	s := &Server{options: o, log: cmp.Or(o.Logger, slog.Default()), costly: make(chan struct{}, 4), tasks: map[store.RunID]*task{}}
	if s.limits, err = withDefaults(o.Limits); err != nil {
		return nil, err
	}
	if s.guard, err = newGuard(o, s.limits.Rate); err != nil {
		return nil, err
	}
	if s.options.Folders, err = realFolders(o.Folders); err != nil {
		return nil, err
	}
	notebooksDir := cmp.Or(o.Notebooks, filepath.Join(o.Data, "notebooks"))
	s.notebooks, s.uploads = &notebookFolder{dir: notebooksDir}, &uploadFolder{dir: filepath.Join(notebooksDir, uploadsFolder)}
	if err := s.readServed(); err != nil {
		return nil, err
	}
	if err := cmp.Or(s.checkModels(), s.checkScorers()); err != nil {
		return nil, err
	}
	if info, err := os.Stat(o.Notebooks); err == nil && !info.IsDir() {
		return nil, experiment.Invalidf("%s is a file; name the folder that holds the notebooks", o.Notebooks)
	}
	if s.store, err = store.Open(o.Data, s.limits.StoredBytes); err != nil {
		return nil, err
	}
	if err := s.store.Claim(errStopping); err != nil {
		return nil, errors.Join(err, s.store.Close())
	}
	s.models = newModels(o.Engine)
	s.queue, s.studyQueue = newQueue(s.limits.Running*experimentSlots), newQueue(1)
	s.work, s.stopWork = context.WithCancelCause(context.Background())
	s.open, s.hangUp = context.WithCancel(context.Background())
	s.metrics = newMetrics(s)
	s.routes = s.newRoutes()
	s.closed, s.started = sync.OnceValue(s.close), time.Now()
	s.warnOfFallbacks()
	return s, nil
}

// Shutdown refuses new work, waits for accepted work until ctx ends, and then closes the server.
func (s *Server) Shutdown(ctx context.Context) error {
	s.working.drain(ctx)
	return s.Close()
}

// Close stops all work, stores what there is of it, and closes the sockets.
func (s *Server) Close() error { return s.closed() }

func (s *Server) close() error {
	s.stopWork(errStopping)
	s.auditing.drain(context.Background())
	s.working.drain(context.Background())
	farewell, cancel := context.WithTimeout(context.Background(), farewellTime)
	defer cancel()
	s.streaming.drain(farewell)
	s.hangUp()
	s.connected.drain(context.Background())
	return errors.Join(s.models.close(), s.store.Close())
}

// admit counts one more piece of work, which must end with s.working.leave.
func (s *Server) admit() error {
	return s.working.enter(s.limits.Running+s.limits.Queue, "the queue is full, with %d runs under way or waiting; try again when some have ended")
}

// limitCostly waits for a turn, so that many requests at once cannot exhaust memory.
func (s *Server) limitCostly(ctx context.Context, do func() error) error {
	select {
	case s.costly <- struct{}{}:
		defer func() { <-s.costly }()
		return do()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
