package server

import (
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"path"
	"strings"
	"sync"
	"time"

	"kvlab/engine/experiment"
	"kvlab/server/internal/openai"
	"kvlab/server/protocol"
	"kvlab/web"
)

// dataPolicy is the content security policy of all but the page.
const dataPolicy = "default-src 'none'; frame-ancestors 'none'"

type handler func(http.ResponseWriter, *http.Request) error

// ServeHTTP takes paths with or without the path of Options.URL, as proxies differ.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	h := w.Header()
	h.Set("Content-Security-Policy", dataPolicy)
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Referrer-Policy", "no-referrer") // an address may hold a link
	h.Set("Cross-Origin-Resource-Policy", "same-origin")
	h.Set("Cache-Control", "no-store")
	err := s.guard.screen(r)
	if err == nil {
		err = s.guard.pace(s.guard.limiter(r))
	}
	switch root := s.guard.public.Path; {
	case err != nil:
		s.refuse(w, r, err)
	case root != "" && r.URL.Path == root:
		h.Set("Location", "./"+path.Base(root)+"/")
		w.WriteHeader(http.StatusFound)
	case root != "" && strings.HasPrefix(r.URL.Path, root+"/"):
		http.StripPrefix(root, s.routes).ServeHTTP(w, r)
	default:
		s.routes.ServeHTTP(w, r)
	}
}

func (s *Server) newRoutes() *http.ServeMux {
	// These show nothing private, or need a link.
	open := map[string]handler{
		"GET {$}":              func(w http.ResponseWriter, r *http.Request) error { return servePage(w, r, "./") },
		"GET e/{}":             s.serveLinkPage,
		"GET assets/{}":        plain(web.Assets()),
		"GET healthz":          s.serveHealth,
		protocol.RouteInfo:     answer(s.info),
		protocol.RouteSession:  s.serveSession,
		protocol.RouteSignOut:  s.signOut,
		protocol.RoutePolicies: answer(policies),
		protocol.RouteSchema:   answer(schema),
		protocol.RouteRun:      answer(s.readRun),
		protocol.RouteView:     s.serveView,
		protocol.RouteReport:   s.serveReport,
		protocol.RouteLink:     answer(func(r *http.Request) (protocol.Link, error) { return s.store.Link(arg(r)) }),
		protocol.RouteExport:   s.serveExport,
		protocol.RouteBundle:   s.serveBundle,
	}
	guarded := map[string]handler{
		"GET metrics":                        plain(s.metrics.handler),
		protocol.RouteSocket:                 s.serveSocket,
		protocol.RouteModels:                 answer(s.listModels),
		protocol.RouteModels + "/{first...}": answer(s.readModel),
		protocol.RouteChatCompletions:        s.serveCompletion(true),
		protocol.RouteCompletions:            s.serveCompletion(false),
		protocol.RouteServed:                 answer(s.listServed),
		protocol.RouteClearFallback:          deletion(s.clearFallback),
		protocol.RouteCheck:                  answer(s.check),
		protocol.RouteModelChoices:           answer(s.modelChoices),
		protocol.RouteModelFacts:             answer(s.modelFacts),
		protocol.RouteUploads:                answer(s.uploads.list),
		protocol.RouteUpload:                 answer(s.uploads.add),
		protocol.RouteDeleteUpload:           deletion(s.uploads.remove),
		protocol.RoutePreview:                answer(s.preview),
		protocol.RouteRuns:                   answer(s.listRuns),
		protocol.RouteDeleteRun:              deletion(func(r *http.Request) error { return s.remove(r.Context(), arg(r)) }),
		protocol.RouteShare:                  answer(s.share),
		protocol.RouteLinks:                  answer(s.listLinks),
		protocol.RouteRevoke:                 deletion(s.revoke),
		protocol.RouteExportShare:            s.serveExportShare,
		protocol.RouteNotebooks:              answer(func(*http.Request) ([]protocol.Notebook, error) { return s.notebooks.list() }),
		protocol.RouteNotebook:               answer(func(r *http.Request) (protocol.Notebook, error) { return s.notebooks.read(arg(r)) }),
		protocol.RouteCreateNotebook:         s.editNotebook(s.notebooks.create),
		protocol.RouteSaveNotebook:           s.editNotebook(s.notebooks.save),
		protocol.RouteRenameNotebook:         s.editNotebook(s.notebooks.rename),
		protocol.RouteDeleteNotebook:         deletion(func(r *http.Request) error { return s.notebooks.remove(arg(r), r.URL.Query().Get("version")) }),
	}
	mux := http.NewServeMux()
	for route, h := range open {
		mux.Handle(pattern(route), s.handle(route, h))
	}
	for route, h := range guarded {
		mux.Handle(pattern(route), s.handle(route, s.withToken(h)))
	}
	mux.Handle("/", s.handle("unknown", func(_ http.ResponseWriter, r *http.Request) error {
		return protocol.Problemf(protocol.CodeNotFound, "there is no route %.20s %.200q; the API is under api/v1/, and OpenAI's routes under v1/", r.Method, r.URL.Path)
	}))
	return mux
}

func pattern(route string) string {
	route = strings.Replace(route, " ", " /", 1)
	return strings.Replace(strings.Replace(route, "{}", "{first}", 1), "{}", "{second}", 1)
}

// arg is what stands for the route's first {}.
func arg(r *http.Request) string { return r.PathValue("first") }

// handle logs the route and never the path, which may hold a link.
func (s *Server) handle(route string, h handler) http.Handler {
	bodyBytes := s.limits.FrameBytes
	if route == protocol.RouteUpload {
		bodyBytes = protocol.MaxUploadBytes
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		start := time.Now()
		r.Body = http.MaxBytesReader(w, r.Body, bodyBytes)
		if err := safely(func() error { return h(w, r) }); err != nil {
			s.refuse(w, r, err)
		}
		s.metrics.requests.WithLabelValues(route).Inc()
		s.log.Debug("request", "route", route, "remote", r.RemoteAddr, "seconds", time.Since(start).Seconds())
	})
}

func (s *Server) withToken(h handler) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		if !s.guard.authorized(r) {
			return errUnauthorized
		}
		return h(w, r)
	}
}

// refusal is problem for an error that a client is about to get.
func (s *Server) refusal(ctx context.Context, err error) *protocol.Problem {
	p := s.problem(ctx, err)
	s.metrics.problems.WithLabelValues(p.Code).Inc()
	return p
}

func (s *Server) refuse(w http.ResponseWriter, r *http.Request, err error) {
	if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
		err = frameTooLarge(tooLarge.Limit)
	}
	p := s.refusal(r.Context(), err)
	switch p.Code {
	case protocol.CodeUnauthorized, protocol.CodeForbidden:
		s.log.Warn("refused", "code", p.Code, "remote", r.RemoteAddr)
	case protocol.CodeFailed:
		s.log.Error("a request failed", "route", r.Pattern, "error", p.Message)
	case protocol.CodeBusy:
		w.Header().Set("Retry-After", "1")
	}
	if p.Code == protocol.CodeUnauthorized {
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	if strings.HasPrefix(strings.TrimPrefix(r.URL.Path, s.guard.public.Path), "/v1/") {
		extendDeadline(w)
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(statuses[p.Code])
		_, _ = w.Write(openai.ErrorBody(statuses[p.Code], p.Code, p.Message, err)) // the client may have left
		return
	}
	if strings.Contains(r.Header.Get("Accept"), "text/html") {
		http.Error(w, "kvlab: "+p.Message, statuses[p.Code]) // a person has typed or clicked the address
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(statuses[p.Code])
	_ = json.NewEncoder(w).Encode(p) // the client may have left
}

func plain(h http.Handler) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		h.ServeHTTP(w, r)
		return nil
	}
}

func answer[T any](get func(*http.Request) (T, error)) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		value, err := get(r)
		if err != nil {
			return err
		}
		data, err := json.Marshal(value)
		if err == nil {
			write(w, r, "application/json", append(data, '\n'))
		}
		return err
	}
}

func deletion(remove func(*http.Request) error) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		err := remove(r)
		if err == nil {
			w.WriteHeader(http.StatusNoContent)
		}
		return err
	}
}

func readJSON(r *http.Request, v any) error {
	data, err := io.ReadAll(r.Body)
	if err != nil {
		return err
	}
	if len(data) == 0 {
		return experiment.Invalidf("the request has no body; send a JSON object")
	}
	return decodeJSON(data, v)
}

var gzippers = sync.Pool{New: func() any {
	w, _ := gzip.NewWriterLevel(nil, gzip.BestSpeed) // the level is valid
	return w
}}

// write compresses what is large. It can only fail if the client has left.
func write(w http.ResponseWriter, r *http.Request, contentType string, data []byte) {
	w.Header().Set("Content-Type", contentType)
	if len(data) < 1024 || contentType == zipType || !strings.Contains(r.Header.Get("Accept-Encoding"), "gzip") {
		_, _ = w.Write(data)
		return
	}
	w.Header().Set("Content-Encoding", "gzip")
	z := gzippers.Get().(*gzip.Writer)
	defer gzippers.Put(z)
	z.Reset(w)
	_, _ = z.Write(data)
	_ = z.Close()
	z.Reset(nil) // the pool must not keep the response alive
}
