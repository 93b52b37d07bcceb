package model

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"unsafe"

	"github.com/edsrzf/mmap-go"

	"kvlab/engine/experiment"
)

// shard is one mapped safetensors file.
type shard struct {
	name    string
	data    []byte
	tensors map[string]stored
}

func openShards(dir string) ([]*shard, error) {
	names, err := WeightFiles(dir)
	if err != nil {
		return nil, err
	}
	var shards []*shard
	for _, name := range names {
		s := &shard{name: name}
		shards = append(shards, s)
		if s.data, err = mapPath(filepath.Join(dir, name)); err == nil {
			s.tensors, err = parseSafetensors(name, s.data)
		}
		if err != nil {
			return nil, errors.Join(err, closeShards(shards))
		}
	}
	return shards, nil
}

func closeShards(shards []*shard) error {
	var errs []error
	for _, s := range shards {
		if len(s.data) > 0 {
			errs = append(errs, (*mmap.MMap)(&s.data).Unmap())
		}
	}
	return errors.Join(errs...)
}

// WeightFiles lists the files that hold the weights. Where there is an index, they need not exist yet.
func WeightFiles(dir string) ([]string, error) {
	const single, indexName = "model.safetensors", "model.safetensors.index.json"
	if _, err := os.Stat(filepath.Join(dir, single)); err == nil {
		return []string{single}, nil
	}
	data, err := readJSON(filepath.Join(dir, indexName))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, experiment.Invalidf("the weights are missing: there is no %s or %s; download them, or convert other formats to safetensors", single, indexName)
	} else if err != nil {
		return nil, err
	}
	var index struct {
		Files map[string]string `json:"weight_map"`
	}
	if err := decodeJSON(indexName, data, &index); err != nil {
		return nil, err
	}
	names := slices.Compact(slices.Sorted(maps.Values(index.Files)))
	for _, name := range names {
		if !filepath.IsLocal(name) {
			return nil, experiment.Invalidf("%s names %.100q, which is outside the model's folder; restore the model's own file", indexName, name)
		}
	}
	return names, nil
}

func mapPath(path string) ([]byte, error) {
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) || err == nil && !info.Mode().IsRegular() {
		return nil, experiment.Invalidf("the weights file %s is missing; download it again", filepath.Base(path))
	} else if err != nil || info.Size() == 0 {
		return nil, err
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := mmap.Map(f, mmap.RDONLY, 0)
	if err != nil {
		return nil, fmt.Errorf("mapping %s into memory: %w", filepath.Base(path), err)
	}
	return data, nil
}

// wholePages returns the memory pages of mapping that lie wholly inside part, or
// nil if part is elsewhere: dropping pages of the heap would zero them.
func wholePages(mapping, part []byte) []byte {
	offset := uintptr(unsafe.Pointer(unsafe.SliceData(part))) - uintptr(unsafe.Pointer(unsafe.SliceData(mapping)))
	if offset >= uintptr(len(mapping)) {
		return nil
	}
	page := os.Getpagesize()
	start := (int(offset) + page - 1) / page * page
	end := min(int(offset)+len(part), len(mapping)) / page * page
	if start >= end {
		return nil
	}
	return mapping[start:end]
}
