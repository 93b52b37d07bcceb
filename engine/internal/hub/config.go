package hub

import (
	"cmp"
	"context"
	"fmt"

	"kvlab/engine/experiment"
)

// ResolveConfig is Resolve for config.json alone, which is all that the folder may hold.
func ResolveConfig(ctx context.Context, name string, progress func(experiment.Progress)) (dir string, err error) {
	if dir, ok := folder(name); ok {
		return dir, nil
	}
	r, err := openRepo(name)
	if err != nil {
		return "", err
	}
	switch cached := r.current(); {
	case cached.commit != "" && cached.has("config.json"):
		return cached.dir(), nil
	case offline():
		return "", experiment.Invalidf("%s is not in the cache at %s, and HF_HUB_OFFLINE forbids a download; unset it, or give the model's folder", name, CacheDir())
	}
	c, err := newClient(name, progress)
	if err != nil {
		return "", err
	}
	f := &fetcher{client: c, snapshot: snapshot{repo: r}}
	if err := f.fetchConfig(ctx, true); err != nil {
		return "", fmt.Errorf("downloading %s: %w", name, cmp.Or(ctx.Err(), err))
	}
	return f.dir(), f.makeCurrent()
}
