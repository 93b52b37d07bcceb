// Package hub finds a model's files, in a folder or in the Hugging Face cache,
// and downloads what is missing. It shares the cache and its locks with the Python
// libraries, and reads the same HF_ variables.
package hub

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"kvlab/engine/experiment"
)

var hubID = regexp.MustCompile(`^(\w[\w.-]{0,95}/)?\w[\w.-]{0,95}$`)

// Resolve returns the folder of a model, given as a folder or a hub id. Without
// weights, it needs only the config and the tokenizer. A model that is in the cache
// is used as it is, with no request. progress may be nil.
func Resolve(ctx context.Context, name string, weights bool, progress func(experiment.Progress)) (dir string, err error) {
	if dir, ok := folder(name); ok {
		return dir, nil
	}
	r, err := openRepo(name)
	if err != nil {
		return "", err
	}
	cached := r.current()
	usable := cached.usable(weights)
	switch {
	case usable && (offline() || cached.settled()):
		return cached.dir(), nil
	case offline():
		return "", experiment.Invalidf("%s is not wholly in the cache at %s, and HF_HUB_OFFLINE forbids a download; unset it, or give the model's folder", name, CacheDir())
	}
	c, err := newClient(name, progress)
	if err != nil {
		return "", err
	}
	f := &fetcher{client: c, snapshot: snapshot{repo: r}}
	if usable {
		// Another tool left out files that the model may not have. It runs without them, so a failure is none.
		f.snapshot, f.waitLeft = cached, 0
		_ = f.fetchOptional(ctx)
		return cached.dir(), ctx.Err()
	}
	if err := f.fetchModel(ctx, weights); err != nil {
		return "", fmt.Errorf("downloading %s: %w", name, cmp.Or(ctx.Err(), err))
	}
	return f.dir(), nil
}

// Local reports whether a model can be loaded with no download.
func Local(name string) bool {
	if _, ok := folder(name); ok {
		return true
	}
	r, err := openRepo(name)
	return err == nil && r.current().usable(true)
}

// CacheDir is the folder that holds downloaded models.
func CacheDir() string {
	return expandHome(cmp.Or(os.Getenv("HF_HUB_CACHE"), os.Getenv("HUGGINGFACE_HUB_CACHE"), filepath.Join(homeDir(), "hub")))
}

// homeDir is under ~/.cache on every system, as it is for Python.
func homeDir() string {
	return expandHome(cmp.Or(os.Getenv("HF_HOME"), filepath.Join(cmp.Or(os.Getenv("XDG_CACHE_HOME"), "~/.cache"), "huggingface")))
}

func expandHome(path string) string {
	if rest, ok := strings.CutPrefix(path, "~"); ok && (rest == "" || os.IsPathSeparator(rest[0])) {
		if home, err := os.UserHomeDir(); err == nil {
			return filepath.Join(home, rest)
		}
	}
	return path
}

func offline() bool {
	return slices.Contains([]string{"1", "true", "yes", "on"}, strings.ToLower(os.Getenv("HF_HUB_OFFLINE")))
}

func folder(name string) (string, bool) {
	dir := expandHome(name)
	info, err := os.Stat(dir)
	return dir, err == nil && info.IsDir()
}

func openRepo(name string) (repo, error) {
	if info, err := os.Stat(expandHome(name)); err == nil && !info.IsDir() {
		return repo{}, experiment.Invalidf("the model %q is a file; give the folder that holds its config.json", name)
	}
	if !hubID.MatchString(name) || strings.Contains(name, "..") || strings.Contains(name, "--") {
		return repo{}, experiment.Invalidf("the model %.200q is neither a folder nor a hub id such as HuggingFaceTB/SmolLM2-135M-Instruct", name)
	}
	return repo{cache: CacheDir(), folder: "models--" + strings.ReplaceAll(name, "/", "--")}, nil
}
