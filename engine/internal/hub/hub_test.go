package hub

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"kvlab/engine/experiment"
)

// wantModel resolves the model and compares the snapshot with the hub's files.
func (h *fakeHub) wantModel(t *testing.T) {
	t.Helper()
	dir, err := Resolve(t.Context(), testModel, true, nil)
	if err != nil || dir != h.path("snapshots", testCommit) || !Local(testModel) {
		t.Errorf("got %q, %v; local: %t", dir, err, Local(testModel))
		return
	}
	for file, want := range h.files {
		if got, err := os.ReadFile(filepath.Join(dir, file)); !bytes.Equal(got, want) {
			t.Errorf("%s differs: %v", file, err)
		}
	}
}

func wantFailure(t *testing.T, name string, invalid bool, part string) {
	t.Helper()
	_, err := Resolve(t.Context(), name, true, nil)
	if err == nil || experiment.IsInvalid(err) != invalid || !strings.Contains(err.Error(), part) {
		t.Fatalf("%s: got %v, want %q (an input error: %t)", name, err, part, invalid)
	}
	if strings.Contains(err.Error(), "secret") || strings.Contains(err.Error(), "\n") || Local(name) {
		t.Errorf("%q has a secret or several lines, or the model passes for local", err)
	}
}

func TestDownloadFillsTheStandardLayout(t *testing.T) {
	for _, checkpoint := range []string{"llama", "qwen2"} {
		h := newHub(t, checkpoint)
		h.wantModel(t)
		for file := range h.files {
			if target, _ := os.Readlink(h.path("snapshots", testCommit, file)); target != "../../blobs/"+h.hash(file) {
				t.Errorf("%s links to %q", file, target)
			}
		}
		if ref, _ := os.ReadFile(h.path("refs", "main")); string(ref) != testCommit {
			t.Errorf("refs/main holds %q", ref)
		}
		h.reset(nil)
		h.wantModel(t)
		if n := len(h.reset(nil)); n > 0 {
			t.Errorf("%d requests for a model in the cache", n)
		}
	}
}

func TestTokenizerAloneThenWeightsWithProgress(t *testing.T) {
	h := newHub(t, "llama")
	_, err := Resolve(t.Context(), testModel, false, nil)
	check(t, err)
	if len(storageRequests(h.reset(nil))) > 0 || Local(testModel) {
		t.Fatal("the weights came with the tokenizer")
	}
	var last experiment.Progress
	_, err = Resolve(t.Context(), testModel, true, func(p experiment.Progress) { last = p })
	size := int64(len(h.files[weights]))
	if want := (experiment.Progress{Phase: "download", Detail: weights, Done: size, Total: size}); err != nil || last != want {
		t.Errorf("got %+v, %v; want %+v", last, err, want)
	}
}

func TestACacheFilledByAnotherTool(t *testing.T) {
	h := newHub(t, "llama")
	h.wantModel(t)
	check(t, os.RemoveAll(h.path(".no_exist")))
	h.reset(nil)
	h.wantModel(t)
	if n := len(h.reset(nil)); n > 0 {
		t.Errorf("%d requests, though the template is in the config", n)
	}

	check(t, os.Remove(h.path("snapshots", testCommit, "generation_config.json")))
	h.reset(func(http.ResponseWriter, request) bool { panic(http.ErrAbortHandler) })
	_, err := Resolve(t.Context(), testModel, true, nil)
	check(t, err) // an optional file is no reason to fail
	h.reset(nil)
	h.wantModel(t)
}

func TestADeletedLinkOrDamagedBlobIsRestored(t *testing.T) {
	h := newHub(t, "llama")
	h.wantModel(t)
	link, blob := h.path("snapshots", testCommit, weights), h.path("blobs", h.hash(weights))
	for downloads, damage := range []func() error{
		func() error { return os.Remove(link) },
		func() error { return os.Remove(blob) },
		func() error { return errors.Join(os.Truncate(blob, 9), os.Remove(link)) },
	} {
		h.reset(nil)
		check(t, damage())
		h.wantModel(t)
		if got := len(storageRequests(h.reset(nil))); got != min(downloads, 1) {
			t.Errorf("case %d: %d downloads", downloads, got)
		}
	}
}

func TestACutDownloadResumes(t *testing.T) {
	h := newHub(t, "llama")
	h.onStorage(func(w http.ResponseWriter, _ request) {
		w.Header().Set("Content-Length", fmt.Sprint(len(h.files[weights])))
		_, _ = w.Write(h.files[weights][:50_000])
	})
	wantFailure(t, testModel, false, "model.safetensors: cut off after 50000 of")
	h.reset(nil)
	h.wantModel(t)
	if got := storageRequests(h.reset(nil)); len(got) != 1 || got[0].Header.Get("Range") != "bytes=50000-" {
		t.Errorf("%d requests, want one from byte 50000", len(got))
	}
}

func TestADownloadGoesOnWhileItGetsFurther(t *testing.T) {
	h := newHub(t, "llama")
	h.onStorage(func(w http.ResponseWriter, r request) {
		from := 0
		if _, err := fmt.Sscanf(r.Header.Get("Range"), "bytes=%d-", &from); err == nil {
			w.WriteHeader(http.StatusPartialContent)
		}
		_, _ = w.Write(h.files[weights][from:min(from+50_000, len(h.files[weights]))])
	})
	h.wantModel(t)
}

func TestABadPartialFileIsReplaced(t *testing.T) {
	for _, size := range []int{100, 10 << 20} {
		h := newHub(t, "llama")
		check(t, writeFile(h.path("blobs", h.hash(weights)+".incomplete"), strings.Repeat("x", size)))
		h.wantModel(t)
	}
}

func TestWrongContentIsDiscarded(t *testing.T) {
	h := newHub(t, "llama")
	for _, file := range []string{"tokenizer.json", weights} {
		h.reset(func(w http.ResponseWriter, r request) bool {
			if r.file != file || r.Method != http.MethodGet {
				return false
			}
			_, _ = w.Write(make([]byte, len(h.files[file])))
			return true
		})
		wantFailure(t, testModel, false, file+": its content does not match its checksum")
	}
	h.reset(nil)
	h.wantModel(t)
}

func TestAStallTimesOut(t *testing.T) {
	h := newHub(t, "llama")
	_, err := Resolve(t.Context(), testModel, false, nil)
	check(t, err)
	t.Setenv("HF_HUB_DOWNLOAD_TIMEOUT", "0.1")
	h.onStorage(func(w http.ResponseWriter, r request) {
		_, _ = w.Write(h.files[weights][:10])
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	})
	wantFailure(t, testModel, false, "nothing arrived for 100ms")
}

func TestCancelling(t *testing.T) {
	h := newHub(t, "llama")
	ctx, cancel := context.WithCancel(t.Context())
	h.onStorage(func(_ http.ResponseWriter, r request) {
		cancel()
		<-r.Context().Done()
	})
	if _, err := Resolve(ctx, testModel, true, nil); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestConcurrentCallsDownloadOnce(t *testing.T) {
	h := newHub(t, "qwen2")
	var group sync.WaitGroup
	for range 8 {
		group.Go(func() { h.wantModel(t) })
	}
	group.Wait()
	if n := len(storageRequests(h.reset(nil))); n != 2 {
		t.Errorf("%d downloads of two shards", n)
	}
}

func TestASecondWriterThatIgnoresTheLock(t *testing.T) {
	h := newHub(t, "llama")
	data, blob := h.files[weights], h.path("blobs", h.hash(weights))
	h.onStorage(func(w http.ResponseWriter, _ request) {
		if err := errors.Join(os.WriteFile(blob+".incomplete", data, 0o600), os.Rename(blob+".incomplete", blob)); err != nil {
			t.Error(err)
		}
		_, _ = w.Write(data)
	})
	h.wantModel(t)
}

func TestTheTokenGoesToTheHubAlone(t *testing.T) {
	for _, saved := range []bool{false, true} {
		h := newHub(t, "llama")
		if saved {
			check(t, writeFile(filepath.Join(os.Getenv("HF_HOME"), "token"), "secret\n"))
		} else {
			t.Setenv("HF_TOKEN", "secret")
		}
		h.wantModel(t)
		for _, r := range h.reset(nil) {
			if got := r.Header.Get("Authorization"); got != map[bool]string{false: "Bearer secret"}[r.toStorage] {
				t.Errorf("%s came with %q", r.URL, got)
			}
		}
	}
}

func TestOffline(t *testing.T) {
	h := newHub(t, "llama")
	t.Setenv("HF_HUB_OFFLINE", "True")
	wantFailure(t, testModel, true, "HF_HUB_OFFLINE")
	if n := len(h.reset(nil)); n > 0 {
		t.Errorf("%d requests", n)
	}
	t.Setenv("HF_HUB_OFFLINE", "0")
	h.wantModel(t)
	t.Setenv("HF_HUB_OFFLINE", "1")
	h.wantModel(t)
}

func TestRefusals(t *testing.T) {
	h := newHub(t, "llama")
	wantFailure(t, "lab/other", true, "no such model")
	for status, want := range map[int]string{401: "set HF_TOKEN", 403: "set HF_TOKEN", 503: "HTTP 503"} {
		h.reset(func(w http.ResponseWriter, _ request) bool { w.WriteHeader(status); return true })
		wantFailure(t, testModel, status < 500, want)
	}
	h.onStorage(func(http.ResponseWriter, request) { panic(http.ErrAbortHandler) })
	wantFailure(t, testModel, false, "run again to resume")
	t.Setenv("HF_ENDPOINT", "mirror")
	wantFailure(t, testModel, true, "HF_ENDPOINT must be")
}

func TestUnusableModelsAreRefusedBeforeTheirWeights(t *testing.T) {
	for want, change := range map[string]func(files map[string][]byte){
		"model_type":     func(files map[string][]byte) { files["config.json"] = []byte(`{"model_type": "bert"}`) },
		"tokenizer.json": func(files map[string][]byte) { delete(files, "tokenizer.json") },
		"no safetensors": func(files map[string][]byte) { delete(files, weights) },
	} {
		h := newHub(t, "llama")
		change(h.files)
		wantFailure(t, testModel, true, want)
		if len(storageRequests(h.reset(nil))) > 0 {
			t.Errorf("%s: the weights were asked for", want)
		}
	}
}

func TestNamesFromTheHubStayInTheCache(t *testing.T) {
	const outside = "../../../outside"
	for header, want := range map[string]string{"X-Repo-Commit": "names no commit", "X-Linked-Etag": "no size and checksum", "": "outside the model's folder"} {
		h := newHub(t, "qwen2")
		h.files["model.safetensors.index.json"] = []byte(`{"weight_map": {"a": "` + outside + `"}}`)
		h.reset(func(w http.ResponseWriter, _ request) bool { w.Header().Set(header, outside); return false })
		wantFailure(t, testModel, header == "", want)
		for _, dir := range []string{h.cache, filepath.Dir(h.cache)} {
			if found, _ := filepath.Glob(filepath.Join(dir, "outside*")); found != nil {
				t.Errorf("%v was written", found)
			}
		}
	}
}

func TestFoldersAndMalformedNames(t *testing.T) {
	h := newHub(t, "llama")
	if dir, err := Resolve(t.Context(), ".", true, nil); dir != "." || err != nil || !Local(".") {
		t.Errorf("a folder gave %q, %v", dir, err)
	}
	wantFailure(t, "hub.go", true, "is a file")
	for _, name := range []string{"", "./missing", "../missing", "a/b/c", "a/b..c", "a--b", "a/b?c", "a b", "https://huggingface.co/a/b"} {
		wantFailure(t, name, true, "neither a folder nor a hub id")
	}
	if n := len(h.reset(nil)); n > 0 {
		t.Errorf("%d requests", n)
	}
}

func TestCacheDir(t *testing.T) {
	for _, name := range []string{"XDG_CACHE_HOME", "HF_HOME", "HUGGINGFACE_HUB_CACHE", "HF_HUB_CACHE"} {
		t.Setenv(name, "")
	}
	for _, c := range [][3]string{ // each outranks those before it
		{"HOME", "/me", "/me/.cache/huggingface/hub"},
		{"XDG_CACHE_HOME", "/x", "/x/huggingface/hub"},
		{"HF_HOME", "~/hf", "/me/hf/hub"},
		{"HF_HUB_CACHE", "/models", "/models"},
	} {
		t.Setenv(c[0], c[1])
		if CacheDir() != c[2] {
			t.Errorf("with %s: got %s, want %s", c[0], CacheDir(), c[2])
		}
	}
}

func TestAnAdapterOnTheHubIsNamed(t *testing.T) {
	for _, alone := range []bool{false, true} {
		h := newHub(t, "llama")
		h.files["adapter_config.json"] = []byte("{}")
		if alone {
			delete(h.files, "config.json")
		}
		_, err := Resolve(t.Context(), testModel, true, nil)
		if !experiment.IsInvalid(err) || !strings.Contains(err.Error(), "merge it") || len(storageRequests(h.reset(nil))) > 0 {
			t.Errorf("alone: %v: got %v", alone, err)
		}
	}
}

func TestConfigCanBeFetchedAlone(t *testing.T) {
	h := newHub(t, "llama")
	dir, err := ResolveConfig(t.Context(), testModel, nil)
	if files, _ := os.ReadDir(dir); err != nil || len(files) != 1 || files[0].Name() != "config.json" || Local(testModel) {
		t.Fatalf("got %v, %v; local: %t", files, err, Local(testModel))
	}
	h.reset(nil)
	if again, err := ResolveConfig(t.Context(), testModel, nil); again != dir || len(h.reset(nil)) > 0 {
		t.Errorf("a second call made requests, or gave %q, %v", again, err)
	}
	h.wantModel(t)
}
