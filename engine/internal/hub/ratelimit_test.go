package hub

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"kvlab/engine/experiment"
)

func TestARateLimitIsWaitedOut(t *testing.T) {
	h := newHub(t, "llama")
	// The hub and the storage each refuse for a second, by a header of their own.
	var firstSeen sync.Map
	h.reset(func(w http.ResponseWriter, r request) bool {
		first, _ := firstSeen.LoadOrStore(r.toStorage, time.Now())
		if time.Since(first.(time.Time)) >= time.Second {
			return false
		}
		if r.toStorage {
			w.Header().Set("Retry-After", "1")
		} else {
			w.Header().Set("RateLimit", `"resolvers";r=0;t=1`)
		}
		w.WriteHeader(http.StatusTooManyRequests)
		return true
	})
	var pauses []string
	_, err := Resolve(t.Context(), testModel, true, func(p experiment.Progress) {
		if p.Phase == "paused" {
			pauses = append(pauses, p.Detail)
		}
	})
	check(t, err)
	if len(pauses) != 2 || !strings.HasPrefix(pauses[0], "for 1s, as ") {
		t.Errorf("the pauses told were %q", pauses)
	}
}

func TestALongOrEndlessRateLimitIsNamed(t *testing.T) {
	h := newHub(t, "llama")
	tomorrow := time.Now().Add(24*time.Hour + time.Minute).UTC().Format(http.TimeFormat)
	for retryAfter, want := range map[string]string{"3600": "try again in 1h0m0s", tomorrow: "try again in 24h", "": "try again later"} {
		h.reset(func(w http.ResponseWriter, _ request) bool {
			w.Header().Set("Retry-After", retryAfter)
			w.WriteHeader(http.StatusTooManyRequests)
			return true
		})
		_, err := Resolve(t.Context(), testModel, true, nil)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "network") {
			t.Errorf("Retry-After %q: got %v, want %q", retryAfter, err, want)
		}
	}
}

func TestTheTokenIsReadFromItsOwnPath(t *testing.T) {
	h := newHub(t, "llama")
	path := filepath.Join(t.TempDir(), "saved")
	check(t, os.WriteFile(path, []byte("hf_sample\n"), 0o600))
	t.Setenv("HF_TOKEN_PATH", path)
	_, err := Resolve(t.Context(), testModel, false, nil)
	check(t, err)
	if got := h.reset(nil)[0].Header.Get("Authorization"); got != "Bearer hf_sample" {
		t.Errorf("the hub was sent %q", got)
	}
}
