//go:build !js

// Package testserver starts a real server on a tiny checkpoint for the page's tests,
// which can hold its engine and cut its connections. The product does not import it.
package testserver

import (
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"kvlab/engine"
	"kvlab/engine/backend"
	"kvlab/server"
)

// Story is an experiment whose two policies diverge on the tiny checkpoint.
const Story = `prompt: "The code is 4711. Remember it well, as the rest of this is mere filler, and then tell me: what is the code?"
max_tokens: 24
ignore_eos: true
shadow: true
budget: 40
policies: [full, h2o, streaming]`

// Model returns the folder of the tiny checkpoint.
func Model() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..", "testdata", "reference", "llama")
}

// Server listens on loopback until the test ends.
type Server struct {
	// URL ends in a slash.
	URL     string
	Options server.Options
	// Stop may be called more than once.
	Stop func()

	t       testing.TB
	handler atomic.Pointer[server.Server]
	mu      sync.Mutex
	// permits, if not nil, gives one value for each pass of the model that may go on.
	permits chan struct{}
	sockets []net.Conn
}

// Start starts a server. Options that name no model or data folder get the tiny checkpoint and a new folder.
func Start(t testing.TB, o server.Options) *Server {
	t.Helper()
	if o.Data == "" {
		o.Data = t.TempDir()
	}
	if o.Model == "" {
		o.Model = Model()
		t.Setenv("HF_HUB_OFFLINE", "1")
	}
	s := &Server{t: t}
	o.Engine.Backend, o.Logger = gate{engine.CPU(1), s}, slog.New(slog.DiscardHandler)
	s.serve(o)
	listener := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { s.handler.Load().ServeHTTP(w, r) }))
	listener.Config.ConnState = func(c net.Conn, state http.ConnState) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if state == http.StateHijacked {
			s.sockets = append(s.sockets, c)
		}
	}
	listener.Start()
	s.URL = listener.URL + "/"
	s.Stop = sync.OnceFunc(func() {
		s.close()
		listener.Close()
	})
	t.Cleanup(s.Stop)
	return s
}

func (s *Server) serve(o server.Options) {
	s.t.Helper()
	handler, err := server.New(o)
	if err != nil {
		s.t.Fatal(err)
	}
	s.Options = o
	s.handler.Store(handler)
}

func (s *Server) close() {
	s.Resume()
	if err := s.handler.Load().Close(); err != nil {
		s.t.Error(err)
	}
}

// Replace starts the server again at the same address, with changed options.
func (s *Server) Replace(change func(*server.Options)) {
	s.t.Helper()
	s.close()
	o := s.Options
	change(&o)
	s.serve(o)
}

// Restart returns a new server, at another address, on the same data.
func (s *Server) Restart() *Server {
	s.Stop()
	return Start(s.t, s.Options)
}

// Cut breaks every websocket without a word, and returns how many it has broken so far.
func (s *Server) Cut() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.sockets {
		_ = c.Close() // it may be closed already
	}
	return len(s.sockets)
}

// Hold lets so many more passes of the model through, and stops the rest until Resume.
func (s *Server) Hold(passes int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.permits == nil {
		s.permits = make(chan struct{}, 1<<16)
	}
	for range passes {
		s.permits <- struct{}{}
	}
}

// Resume ends Hold.
func (s *Server) Resume() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.permits != nil {
		close(s.permits)
		s.permits = nil
	}
}

func (s *Server) path(notebook string) string {
	return filepath.Join(s.Options.Data, "notebooks", notebook)
}

// Write puts a notebook on disk, as an editor would.
func (s *Server) Write(notebook, text string) {
	s.t.Helper()
	if err := os.MkdirAll(s.path(""), 0o755); err != nil {
		s.t.Fatal(err)
	}
	if err := os.WriteFile(s.path(notebook), []byte(text), 0o644); err != nil {
		s.t.Fatal(err)
	}
}

// Read returns a notebook as it is on disk, or "" if there is none.
func (s *Server) Read(notebook string) string {
	data, _ := os.ReadFile(s.path(notebook))
	return string(data)
}

// Block returns a notebook's fenced block.
func Block(kind, source string) string { return "```" + kind + "\n" + source + "\n```\n" }

type gate struct {
	backend.Backend
	server *Server
}

func (g gate) Supports() backend.Features { return g.Backend.(backend.Supporter).Supports() }

func (g gate) Load(w *backend.Weights) (backend.Model, error) {
	m, err := g.Backend.Load(w)
	return gatedModel{m, g.server}, err
}

type gatedModel struct {
	backend.Model
	server *Server
}

func (m gatedModel) Forward(segments []backend.Segment) ([]backend.Output, error) {
	m.server.mu.Lock()
	permits := m.server.permits
	m.server.mu.Unlock()
	if permits != nil {
		<-permits
	}
	return m.Model.Forward(segments)
}
