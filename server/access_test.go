package server

import (
	"fmt"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"kvlab/server/client"
	"kvlab/server/protocol"
)

var guardedRoutes = []string{
	protocol.RouteSocket, protocol.RouteCheck, protocol.RouteRuns, protocol.RouteDeleteRun, protocol.RouteShare, protocol.RouteLinks,
	protocol.RouteRevoke, protocol.RouteExportShare, protocol.RouteNotebooks, protocol.RouteCreateNotebook, protocol.RouteNotebook,
	protocol.RouteSaveNotebook, protocol.RouteRenameNotebook, protocol.RouteDeleteNotebook, "GET metrics",
}

func TestMissingOrWrongTokenIsRefused(t *testing.T) {
	l := newLab(t, Options{Token: testToken})
	link, _ := l.run(parse(t, story))
	for _, token := range []string{"", testToken + "!", testToken[1:], link} {
		c := client.Client{URL: l.URL, Token: token}
		for _, route := range guardedRoutes {
			wantProblem(t, c.Call(t.Context(), route, nil, nil, link), protocol.CodeUnauthorized, "token")
		}
		_, err := c.Dial(t.Context())
		wantProblem(t, err, protocol.CodeUnauthorized, "token")
		wantProblem(t, c.Call(t.Context(), protocol.RouteSession, protocol.Session{Token: token}, nil), protocol.CodeUnauthorized, "token")
	}
	if _, text := l.get("api/v1/info"); strings.Contains(text, "llama") || !strings.Contains(text, `"authorized":false`) {
		t.Errorf("a stranger learns %s", text)
	}
	must(l.Read(t.Context(), link))(t)
	for _, secret := range []string{testToken, link, "4711. Remember"} {
		if log := l.log.text(); strings.Contains(log, secret) || !strings.Contains(log, `"msg":"run"`) {
			t.Errorf("the log has %q, or lacks the run", secret)
		}
	}
}

func TestForeignHostOrOriginIsRefused(t *testing.T) {
	for _, token := range []string{"", testToken} {
		l := newLab(t, Options{Token: token})
		for _, c := range []struct {
			header, value string
			status        int
		}{
			{"Host", "localhost:9000", 200}, {"Host", "[::1]:9000", 200}, {"Origin", l.URL, 200},
			{"Host", "other.example", 403}, {"Host", "localhost.other.example", 403}, {"Host", "127.0.0.1.other.example", 403},
			{"Origin", "http://other.example", 403}, {"Origin", "null", 403}, {"Origin", "http://127.0.0.1:1", 403},
		} {
			if r, text := l.get("api/v1/runs", c.header, c.value, "Authorization", "Bearer "+token); r.StatusCode != c.status {
				t.Errorf("%s: %s got %d %s", c.header, c.value, r.StatusCode, text)
			}
		}
		r, _ := l.get("api/v1/ws", "Origin", "http://other.example", "Authorization", "Bearer "+token,
			"Connection", "Upgrade", "Upgrade", "websocket", "Sec-Websocket-Version", "13", "Sec-Websocket-Key", "AAAAAAAAAAAAAAAAAAAAAA==")
		if r.StatusCode != http.StatusForbidden || !strings.Contains(r.Header.Get("Content-Security-Policy"), "default-src 'none'") {
			t.Errorf("a foreign page's socket got %d with %v", r.StatusCode, r.Header)
		}
	}
}

func TestWithoutATokenOnlyThisMachineIsServed(t *testing.T) {
	l := newLab(t, Options{})
	// The request is made up, and handed straight to the handler.
	answer := httptest.NewRecorder()
	l.server.ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "http://localhost/api/v1/runs", nil))
	if r, _ := l.get("api/v1/runs", "X-Forwarded-For", "192.0.2.1"); answer.Code != http.StatusForbidden || r.StatusCode != http.StatusForbidden {
		t.Errorf("another machine got %d, and through a proxy %d", answer.Code, r.StatusCode)
	}
	for _, o := range []Options{{URL: "https://lab.example/"}, {Token: "short"}, {URL: "lab.example", Token: testToken}} {
		if _, err := newGuard(o, 1); err == nil {
			t.Errorf("%+v was accepted", o)
		}
	}
}

func TestTokenIsGeneratedForAnyOtherAddress(t *testing.T) {
	data, tokens := t.TempDir(), map[string]bool{}
	for _, c := range []struct {
		addr, url string
		needed    bool
	}{
		{"127.0.0.1:1", "", false}, {"localhost:1", "http://localhost:2/x", false}, {"[::1]:1", "", false},
		{":1", "", true}, {"0.0.0.0:1", "", true}, {"lab.example:1", "", true}, {"127.0.0.1:1", "https://lab.example", true},
	} {
		o := Options{Data: data, URL: c.url}
		file := must(ensureToken(c.addr, &o))(t)
		if (len(o.Token) >= minTokenLength) != c.needed {
			t.Errorf("%+v got the token %q", c, o.Token)
		}
		if c.needed {
			tokens[o.Token] = true
			if must(os.Stat(file))(t).Mode().Perm() != 0o600 || len(tokens) != 1 {
				t.Errorf("%+v: the token is readable by others, or has changed", c)
			}
		}
	}
}

func TestLinkReadsOneThingUntilRevoked(t *testing.T) {
	l := newLab(t, Options{Token: testToken})
	own, _ := l.run(seeded(t, 1))
	other, _ := l.run(seeded(t, 2))
	single := call[protocol.Link](l, protocol.RouteShare, protocol.Share{Experiment: own})
	book := call[protocol.Link](l, protocol.RouteShare, protocol.Share{Name: "n.md", Text: "# Notes", Cells: []string{own}})
	l = l.restart()
	paths := []string{"runs/" + single.ID, "links/" + single.ID, "runs/" + single.ID + "/views/retention", "links/" + book.ID, "runs/" + book.Cells[0]}
	for _, path := range paths {
		if r, text := l.get("api/v1/" + path); r.StatusCode != http.StatusOK || strings.Contains(text, own) || strings.Contains(text, other) {
			t.Errorf("%s got %d, or gives away another link: %.200s", path, r.StatusCode, text)
		}
	}
	if links := call[[]protocol.Link](l, protocol.RouteLinks, nil); len(links) != 2 {
		t.Errorf("listed %+v", links)
	}
	for _, id := range []string{single.ID, book.ID, other} {
		must(0, l.try(protocol.RouteRevoke, nil, id))(t)
	}
	for _, path := range append(paths, "runs/"+other, "runs/1", "../../e/"+single.ID) {
		if r, _ := l.get("api/v1/" + path); r.StatusCode != http.StatusNotFound {
			t.Errorf("after revoking, %s got %d", path, r.StatusCode)
		}
	}
	for _, run := range call[[]protocol.Summary](l, protocol.RouteRuns, nil) {
		if must(l.Read(t.Context(), run.ID))(t).Shared {
			t.Errorf("%s is still shared", run.ID)
		}
	}
}

func TestOnlyAllowedModelsAndFiles(t *testing.T) {
	root := t.TempDir()
	allowed, secret := filepath.Join(root, "tasks"), filepath.Join(root, "tasks-private", "items.jsonl")
	for _, file := range []string{secret, filepath.Join(allowed, "items.jsonl")} {
		must(0, os.MkdirAll(filepath.Dir(file), 0o700))(t)
		must(0, os.WriteFile(file, []byte(`{"prompt": "Hi", "answer": "Ho"}`), 0o600))(t)
	}
	must(0, os.Symlink(secret, filepath.Join(allowed, "link.jsonl")))(t)
	l := newLab(t, Options{Folders: []string{allowed}})
	w := l.wire()
	refused := func(frame, value string) {
		t.Helper()
		wantProblem(t, w.say(fmt.Sprintf(frame, asJSON(value))).last("a").Problem, protocol.CodeForbidden, "")
	}
	for _, path := range []string{secret, "../tasks-private/items.jsonl", "link.jsonl", "absent.jsonl"} {
		refused(`{"type": "run", "id": "a", "spec": {"prompt": "Hi", "policies": [{"certificate": %s}]}}`, path)
		refused(`{"type": "study", "id": "a", "study": {"tasks": ["needle"], "policies": [{"certificate": %s}]}}`, path)
		refused(`{"type": "study", "id": "a", "study": {"tasks": [{"file": %s}], "budgets": [8], "policies": ["h2o"]}}`, path)
	}
	// The folder protocol, in the working directory, is named like a hub id.
	for _, model := range []string{"../testdata/reference/qwen2", root, "~/model", "protocol"} {
		refused(`{"type": "run", "id": "a", "spec": {"prompt": "Hi", "model": %s}}`, model)
		refused(`{"type": "study", "id": "a", "study": {"tasks": ["needle"], "budgets": [8], "policies": ["h2o"], "model": %s}}`, model)
	}
	text := []byte("{tasks: [items.jsonl], budgets: [8], policies: [h2o]}")
	if c := call[protocol.Check](l, protocol.RouteCheck, text, protocol.KindStudy); c.Problem != nil {
		t.Errorf("an allowed file got %v", c.Problem)
	}

	l = newLab(t, Options{Models: []string{"../testdata/reference/qwen2"}})
	l.run(parse(t, "{prompt: Hi, max_tokens: 1, model: ../testdata/reference/qwen2}"))
	_, _, err := l.dial().Run(t.Context(), parse(t, "{prompt: Hi, model: nobody/nothing}"), nil)
	wantProblem(t, err, protocol.CodeForbidden, "qwen2")
}

func TestBehindATLSProxyUnderASubPath(t *testing.T) {
	for _, strip := range []bool{false, true} {
		var handler http.Handler
		front := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { handler.ServeHTTP(w, r) }))
		defer front.Close()
		l := newLab(t, Options{Token: testToken, URL: front.URL + "/lab/kvlab/"})
		handler = &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(must(url.Parse(l.http.URL))(t))
			r.SetXForwarded()
		}}
		if strip {
			handler = http.StripPrefix("/lab/kvlab", handler)
		}
		l.URL, l.HTTP = front.URL+"/lab/kvlab", front.Client()
		l.run(parse(t, story))

		// A browser trades the token for a cookie, and sends the proxy's origin.
		l.HTTP.Jar = must(cookiejar.New(nil))(t)
		must(0, l.try(protocol.RouteSession, protocol.Session{Token: testToken}))(t)
		if r, text := l.get("api/v1/runs", "Origin", front.URL); r.StatusCode != http.StatusOK || !strings.Contains(text, "4711") {
			t.Errorf("with the cookie, got %d %s", r.StatusCode, text)
		}
		if cookies := l.HTTP.Jar.Cookies(must(url.Parse(front.URL + "/lab/other"))(t)); len(cookies) > 0 {
			t.Errorf("the proxy's other paths get %v", cookies)
		}
	}
}
