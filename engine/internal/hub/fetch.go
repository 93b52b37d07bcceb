package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"kvlab/engine/experiment"
	"kvlab/engine/internal/model"
)

// fetcher fills a snapshot. Its first request, for the main branch, fixes the commit for the rest.
type fetcher struct {
	*client
	snapshot
}

// fetchModel fetches the files that make a snapshot usable after the optional ones,
// so that a download that stops half way never passes for a whole one.
func (f *fetcher) fetchModel(ctx context.Context, weights bool) error {
	if err := f.fetchConfig(ctx, weights); err != nil {
		return err
	}
	if weights {
		if err := model.CheckConfig(f.dir()); err != nil { // before gigabytes are spent
			return err
		}
	}
	if err := f.fetchOptional(ctx); err != nil {
		return err
	}
	if err := f.fetch(ctx, "tokenizer.json"); errors.Is(err, errNotFound) {
		return experiment.Invalidf("it has no tokenizer.json; save it to a folder with transformers, which writes one")
	} else if err != nil {
		return err
	}
	if weights {
		if err := f.fetchWeights(ctx); err != nil {
			return err
		}
	}
	return f.makeCurrent()
}

// fetchConfig refuses an adapter, unless only the tokenizer beside it is wanted.
func (f *fetcher) fetchConfig(ctx context.Context, weights bool) error {
	err := f.fetch(ctx, "config.json")
	missing := errors.Is(err, errNotFound)
	if (missing || err == nil && weights) && f.hasAdapter(ctx) {
		return model.AdapterError(model.AdapterConfig)
	}
	if missing {
		return experiment.Invalidf("there is no such folder, and %s has no such model with a config.json; check the name", f.endpoint.Host)
	}
	return err
}

// hasAdapter reports whether the repository holds a LoRA or the like, alone or beside whole weights.
func (f *fetcher) hasAdapter(ctx context.Context) bool {
	_, err := f.stat(ctx, cmp.Or(f.commit, "main"), model.AdapterConfig)
	return err == nil
}

func (f *fetcher) fetchOptional(ctx context.Context) error {
	for _, file := range optionalFiles {
		err := f.fetch(ctx, file)
		if errors.Is(err, errNotFound) {
			err = f.noteMissing(file)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (f *fetcher) fetchWeights(ctx context.Context) error {
	err := f.fetch(ctx, "model.safetensors")
	if errors.Is(err, errNotFound) {
		err = f.fetch(ctx, "model.safetensors.index.json")
	}
	if errors.Is(err, errNotFound) {
		return experiment.Invalidf("it has no safetensors weights; choose a version that has, or convert it")
	} else if err != nil {
		return err
	}
	files, err := model.WeightFiles(f.dir()) // refuses names that leave the folder
	if err != nil {
		return err
	}
	for _, file := range files {
		if err := f.fetch(ctx, file); err != nil {
			return err
		}
	}
	return nil
}

func (f *fetcher) fetch(ctx context.Context, file string) error {
	if f.commit != "" && f.has(file) {
		return nil
	}
	info, err := f.stat(ctx, cmp.Or(f.commit, "main"), file)
	if err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	f.commit = cmp.Or(f.commit, info.commit)
	if !commitName.MatchString(f.commit) {
		return fmt.Errorf("%s names no commit for %s; check that HF_ENDPOINT is a Hugging Face hub", f.endpoint.Host, file)
	}
	d := &download{client: f.client, commit: f.commit, file: file, info: info, blob: f.path("blobs", info.hash)}
	unlock, err := lock(ctx, filepath.Join(f.cache, ".locks", f.folder, info.hash+".lock"), d.reportOther)
	if err != nil {
		return err
	}
	defer unlock()
	if f.has(file) {
		return nil
	}
	if err := d.run(ctx); err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	return f.link(file, d.blob)
}
