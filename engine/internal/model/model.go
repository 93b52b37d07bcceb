// Package model reads Hugging Face checkpoints into back-end weights. Each family
// of models has one file, family_*.go. Matrices stay in their mapped files.
package model

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"kvlab/engine/backend"
	"kvlab/engine/experiment"
)

// maxJSONBytes bounds a config, a shard index and a safetensors header. Those of
// a 405B model are under 1 MB.
const maxJSONBytes = 16 << 20

// Checkpoint is an open model folder.
type Checkpoint struct {
	// Weights is valid until Close.
	Weights *backend.Weights
	// EOS lists the tokens that end a reply.
	EOS []int32

	dir         string
	description *description
	mu          sync.Mutex
	shards      []*shard // nil once closed
	digest      string
}

// Open maps the checkpoint in dir. A fault in its files is an experiment.InputError.
func Open(dir string) (*Checkpoint, error) {
	c, err := open(dir)
	if err != nil {
		return nil, fmt.Errorf("model in %s: %w", dir, err)
	}
	return c, nil
}

func open(dir string) (*Checkpoint, error) {
	cfg, err := readConfig(dir)
	if err != nil {
		return nil, err
	}
	c := &Checkpoint{dir: dir, description: cfg.description}
	if c.EOS, err = endTokens(dir, cfg); err != nil {
		return nil, err
	}
	if c.shards, err = openShards(dir); err != nil {
		return nil, err
	}
	if c.Weights, err = assemble(cfg, c.shards); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	c.Weights.Release = c.release
	for _, s := range c.shards {
		c.release(s.tensors["lm_head.weight"].data) // It may have been read only to be found a copy.
	}
	return c, nil
}

// CheckConfig reports whether the model in dir is one that we can run, from its config.json alone.
func CheckConfig(dir string) error {
	_, err := readConfig(dir)
	return err
}

// AdapterConfig is the file that marks an adapter, such as a LoRA.
const AdapterConfig = "adapter_config.json"

// AdapterError refuses an adapter, which one of its files gave away.
func AdapterError(file string) error {
	return experiment.Invalidf("%s belongs to a LoRA or other adapter, which kvlab does not apply; "+
		"merge it into its base model (merge_and_unload in PEFT), save that to a new folder, and give the folder", file)
}

func readConfig(dir string) (*config, error) {
	for _, file := range []string{AdapterConfig, "adapter_model.safetensors", "adapter_model.bin"} {
		if _, err := os.Stat(filepath.Join(dir, file)); err == nil {
			return nil, AdapterError(file)
		}
	}
	data, err := readJSON(filepath.Join(dir, "config.json"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, experiment.Invalidf("config.json is missing; give a folder saved by Hugging Face transformers, or a hub id")
	} else if err != nil {
		return nil, err
	}
	return parseConfig(data)
}

// Close unmaps the weights, which must no longer be read.
func (c *Checkpoint) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	err := closeShards(c.shards)
	c.shards = nil
	return err
}

func (c *Checkpoint) release(data []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, s := range c.shards {
		if pages := wholePages(s.data, data); len(pages) > 0 {
			dropPages(pages)
		}
	}
}

// endTokens joins the end tokens of generation_config.json and config.json: chat
// models often name the end of a turn in only one of them.
func endTokens(dir string, cfg *config) ([]int32, error) {
	const name = "generation_config.json"
	var generation struct {
		EOS tokenList `json:"eos_token_id"`
	}
	data, err := readJSON(filepath.Join(dir, name))
	if err == nil {
		err = decodeJSON(name, data, &generation)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var ids []int32
	for _, id := range slices.Concat(generation.EOS, cfg.EOS) {
		if id >= 0 && int(id) < cfg.Vocab {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids), nil
}

func readJSON(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxJSONBytes+1))
	if len(data) > maxJSONBytes {
		return nil, experiment.Invalidf("%s is over the limit of %d MiB; check that it is the model's own file", filepath.Base(path), maxJSONBytes>>20)
	}
	return data, err
}
