package hub

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

const (
	testModel  = "lab/tiny"
	testCommit = "0123456789abcdef0123456789abcdef01234567"
	weights    = "model.safetensors"
)

// fakeHub serves a reference checkpoint as the hub does: small files by a redirect
// to itself, and weights by one to a second server.
type fakeHub struct {
	files map[string][]byte
	cache string

	mu       sync.Mutex
	requests []request
	// intercept may answer in place of either server.
	intercept func(w http.ResponseWriter, r request) bool
}

type request struct {
	*http.Request
	file      string
	toStorage bool
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newHub(t *testing.T, checkpoint string) *fakeHub {
	h := &fakeHub{files: map[string][]byte{}, cache: filepath.Join(t.TempDir(), "hub")}
	paths, _ := filepath.Glob("../../../testdata/reference/" + checkpoint + "/*")
	for _, path := range paths {
		data, err := os.ReadFile(path)
		check(t, err)
		h.files[filepath.Base(path)] = data
	}
	storage := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if file := r.URL.Path[1:]; !h.intercepted(w, request{r, file, true}) {
			w.Header().Set("Etag", `"of-the-storage"`)
			http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(h.files[file]))
		}
	}))
	hub := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { h.serve(w, r, storage.URL) }))
	t.Cleanup(storage.Close)
	t.Cleanup(hub.Close)
	for _, name := range []string{"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_TOKEN", "HF_TOKEN_PATH", "HF_HUB_OFFLINE", "HF_HUB_DOWNLOAD_TIMEOUT"} {
		t.Setenv(name, "")
	}
	t.Setenv("HF_HOME", filepath.Dir(h.cache))
	t.Setenv("HF_ENDPOINT", hub.URL+"/mirror/")
	retryPause = time.Millisecond
	return h
}

func (h *fakeHub) serve(w http.ResponseWriter, r *http.Request, storage string) {
	revision, file, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/mirror/"+testModel+"/resolve/"), "/")
	w.Header().Set("X-Repo-Commit", testCommit)
	switch data, ok := h.files[file]; {
	case h.intercepted(w, request{r, file, false}):
	case !ok || revision != "main" && revision != testCommit:
		http.NotFound(w, r)
	case strings.HasSuffix(file, ".safetensors"):
		w.Header().Set("X-Linked-Etag", strconv.Quote(h.hash(file)))
		w.Header().Set("X-Linked-Size", strconv.Itoa(len(data)))
		http.Redirect(w, r, storage+"/"+file+"?signature=secret", http.StatusFound)
	case r.URL.RawQuery == "":
		w.Header().Set("X-Linked-Etag", strconv.Quote(h.hash(file)))
		w.Header().Set("Content-Length", "0") // of the redirect, not of the file
		http.Redirect(w, r, r.URL.Path+"?cached", http.StatusTemporaryRedirect)
	default:
		w.Header().Set("Etag", "W/"+strconv.Quote(h.hash(file)))
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(data))
	}
}

func (h *fakeHub) hash(file string) string {
	if strings.HasSuffix(file, ".safetensors") {
		return fmt.Sprintf("%x", sha256.Sum256(h.files[file]))
	}
	return fmt.Sprintf("%x", sha1.Sum(fmt.Appendf(nil, "blob %d\x00%s", len(h.files[file]), h.files[file])))
}

func (h *fakeHub) path(parts ...string) string {
	return filepath.Join(h.cache, "models--lab--tiny", filepath.Join(parts...))
}

func (h *fakeHub) intercepted(w http.ResponseWriter, r request) bool {
	h.mu.Lock()
	h.requests = append(h.requests, r)
	intercept := h.intercept
	h.mu.Unlock()
	return intercept != nil && intercept(w, r)
}

// reset forgets the requests so far, and returns them.
func (h *fakeHub) reset(intercept func(http.ResponseWriter, request) bool) []request {
	h.mu.Lock()
	defer h.mu.Unlock()
	past := h.requests
	h.requests, h.intercept = nil, intercept
	return past
}

// onStorage resets the hub, and has answer stand in for the server of the weights.
func (h *fakeHub) onStorage(answer func(http.ResponseWriter, request)) {
	h.reset(func(w http.ResponseWriter, r request) bool {
		if r.toStorage {
			answer(w, r)
		}
		return r.toStorage
	})
}

func storageRequests(all []request) []request {
	return slices.DeleteFunc(all, func(r request) bool { return !r.toStorage })
}
