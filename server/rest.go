package server

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"

	"kvlab/engine"
	"kvlab/engine/experiment"
	"kvlab/engine/policy"
	"kvlab/internal/eval/score"
	evaltask "kvlab/internal/eval/task"
	"kvlab/internal/store"
	"kvlab/server/protocol"
	"kvlab/web"
)

const htmlType = "text/html; charset=utf-8"

func servePage(w http.ResponseWriter, r *http.Request, root string) error {
	page, err := web.Page(root)
	if err == nil {
		w.Header().Set("Content-Security-Policy", web.Policy)
		write(w, r, htmlType, page)
	}
	return err
}

// serveLinkPage answers an unknown link with a 404. For a browser its body is the page, which says what happened.
func (s *Server) serveLinkPage(w http.ResponseWriter, r *http.Request) error {
	_, err := s.store.Link(arg(r))
	if err == nil {
		return servePage(w, r, "../")
	}
	page, pageErr := web.Page("../")
	if pageErr != nil || !errors.Is(err, store.ErrNotFound) || !strings.Contains(r.Header.Get("Accept"), "text/html") {
		return err
	}
	w.Header().Set("Content-Security-Policy", web.Policy)
	w.Header().Set("Content-Type", htmlType)
	w.WriteHeader(http.StatusNotFound)
	_, _ = w.Write(page) // the client may have left
	return nil
}

func (s *Server) serveHealth(w http.ResponseWriter, r *http.Request) error {
	if _, draining := s.working.state(); draining {
		return protocol.Problemf(protocol.CodeStopping, "the server is stopping")
	}
	write(w, r, "text/plain; charset=utf-8", []byte("ok\n"))
	return nil
}

func (s *Server) info(r *http.Request) (protocol.Info, error) {
	info := protocol.Info{API: protocol.Version, Version: s.options.Version, Authorized: s.guard.authorized(r), Loopback: s.guard.local(r)}
	if !info.Authorized {
		return info, nil
	}
	info.Device, info.Limits = s.options.Engine.Backend.Name(), s.limits
	info.AnyHubModel, info.Files = len(s.options.Models) == 0, len(s.options.Folders) > 0
	info.Generators, info.Scorers = evaltask.Generators(), append(score.Names(), s.options.Scorers...)
	info.HasToken, info.Serves = s.guard.token != "", len(s.served) > 0
	for _, name := range s.listedModels() {
		info.Models = append(info.Models, protocol.Model{Name: name, Download: !engine.Local(name)})
	}
	return info, nil
}

func (s *Server) serveSession(w http.ResponseWriter, r *http.Request) error {
	var session protocol.Session
	r.Body = http.MaxBytesReader(w, r.Body, maxHeaderBytes) // anyone may send this one
	if err := readJSON(r, &session); err != nil {
		return err
	}
	if s.guard.token != "" {
		if !sameSecret(session.Token, s.guard.token) {
			return protocol.Problemf(protocol.CodeUnauthorized, "that is not this server's token; ask whoever runs it")
		}
		http.SetCookie(w, s.guard.cookie(r))
	}
	w.WriteHeader(http.StatusNoContent)
	return nil
}

func (s *Server) signOut(w http.ResponseWriter, r *http.Request) error {
	cookie := s.guard.cookie(r)
	cookie.Value, cookie.MaxAge = "", -1
	http.SetCookie(w, cookie)
	w.WriteHeader(http.StatusNoContent)
	return nil
}

func policies(*http.Request) ([]experiment.Card, error) { return policy.Cards(), nil }

func (s *Server) check(r *http.Request) (check protocol.Check, err error) {
	kinds := map[string]func(context.Context, []byte, *protocol.Check) (string, error){
		protocol.KindExperiment: s.checkExperiment, protocol.KindStudy: s.checkStudy,
	}
	if kinds[arg(r)] == nil {
		return check, experiment.Unknown("kind", arg(r), []string{protocol.KindExperiment, protocol.KindStudy})
	}
	text, err := io.ReadAll(r.Body)
	if err != nil {
		return check, err
	}
	var asked string
	if err = s.allowText(text); err == nil {
		asked, err = kinds[arg(r)](r.Context(), text, &check)
	}
	if err != nil {
		check.Problem = s.problem(r.Context(), err)
		return check, nil
	}
	check.Download = !engine.Local(check.Model)
	if check.Experiment, check.State, err = s.store.Newest(asked); errors.Is(err, store.ErrNotFound) {
		err = nil
	}
	return check, err
}

func (s *Server) checkExperiment(ctx context.Context, text []byte, check *protocol.Check) (asked string, err error) {
	spec, err := experiment.Parse(text)
	if err != nil {
		return "", err
	}
	if spec, err = s.allowSpec(spec); err != nil {
		return "", err
	}
	check.Model = spec.Model
	model, release := s.models.loaded(modelKey{spec.Model, spec.Weights})
	defer release()
	if model != nil {
		job, err := s.prepareOn(ctx, model, spec)
		if err != nil {
			return "", err
		}
		plan := job.Plan()
		check.PromptTokens, check.Lanes = len(plan.Prompt), plan.Lanes
	}
	return s.asked(protocol.KindExperiment, spec), nil
}

func (s *Server) listRuns(r *http.Request) ([]protocol.Summary, error) {
	limit, limitErr := strconv.ParseUint(cmp.Or(r.URL.Query().Get("limit"), "100"), 10, 31)
	offset, offsetErr := strconv.ParseUint(cmp.Or(r.URL.Query().Get("offset"), "0"), 10, 31)
	if limitErr != nil || offsetErr != nil {
		return nil, experiment.Invalidf("limit and offset must be whole numbers from 0, as in ?limit=100&offset=200")
	}
	return s.store.List(int(limit), int(offset))
}

func (s *Server) readRun(r *http.Request) (protocol.Run, error) {
	now, _, err := s.find(arg(r))
	return now.Run, err
}

func (s *Server) serveView(w http.ResponseWriter, r *http.Request) error {
	var v protocol.View
	if err := v.UnmarshalText([]byte(r.PathValue("second") + "?" + r.URL.RawQuery)); err != nil {
		return err
	}
	data, err := s.view(r.Context(), arg(r), v)
	if err != nil {
		return err
	}
	contentType := "application/octet-stream"
	if v.Name == protocol.ViewSteps || v.Name == protocol.ViewLife {
		contentType = "application/json"
	}
	write(w, r, contentType, data)
	return nil
}

// editNotebook answers a route whose body is a notebook.
func (s *Server) editNotebook(edit func(name string, body protocol.Notebook) (protocol.Notebook, error)) handler {
	return answer(func(r *http.Request) (body protocol.Notebook, err error) {
		if err := readJSON(r, &body); err != nil {
			return body, err
		}
		return edit(arg(r), body)
	})
}
