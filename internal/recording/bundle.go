package recording

import (
	"archive/zip"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"kvlab/server/protocol"
)

const (
	indexFile = "bundle.json"
	// maxBundledHeads bounds, before compression, the logs of single heads that a
	// bundle takes from one run. Past it the bundle has views of all heads only.
	maxBundledHeads = 64 << 20
	maxFileBytes    = 1 << 30
)

// Bundle is all that a link lets its holder read. It is written as a zip archive
// with an index, and a folder of parts for each run.
type Bundle struct {
	Link protocol.Link
	// Runs is keyed by the link's own ID, or by those of its cells.
	Runs map[string]*Recording
}

type index struct {
	Version int                     `json:"version"`
	Link    protocol.Link           `json:"link"`
	Runs    map[string]protocol.Run `json:"runs"`
}

// Write writes the archive.
func (b *Bundle) Write(w io.Writer) error {
	archive := zip.NewWriter(w)
	list := index{Version: Version, Link: b.Link, Runs: map[string]protocol.Run{}}
	for _, id := range slices.Sorted(maps.Keys(b.Runs)) {
		list.Runs[id] = b.Runs[id].Run
		if err := writeParts(archive, id, b.Runs[id].Parts); err != nil {
			return err
		}
	}
	data, err := json.Marshal(list)
	if err != nil {
		return err
	}
	if err := writeFile(archive, indexFile, data); err != nil {
		return err
	}
	return archive.Close()
}

func writeParts(archive *zip.Writer, folder string, parts Parts) error {
	names, err := parts.Names()
	if err != nil {
		return err
	}
	heads, headBytes := Map{}, 0
	for _, name := range names {
		perHead := strings.HasPrefix(name, "heads/")
		if perHead && headBytes > maxBundledHeads {
			continue
		}
		data, err := parts.Part(name)
		if err != nil {
			return err
		}
		if perHead {
			heads[name], headBytes = data, headBytes+len(data)
		} else if err := writeFile(archive, folder+"/"+name, data); err != nil {
			return err
		}
	}
	if headBytes > maxBundledHeads {
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(heads)) {
		if err := writeFile(archive, folder+"/"+name, heads[name]); err != nil {
			return err
		}
	}
	return nil
}

func writeFile(archive *zip.Writer, name string, data []byte) error {
	w, err := archive.Create(name)
	if err == nil {
		_, err = w.Write(data)
	}
	return err
}

// ReadBundle opens an archive. Parts are unpacked when a view needs them.
func ReadBundle(data []byte) (*Bundle, error) {
	archive, err := zip.NewReader(bytes.NewReader(data), int64(len(data)))
	if err != nil {
		return nil, fmt.Errorf("not a kvlab bundle: %w", err)
	}
	folders := map[string]folder{}
	for _, f := range archive.File {
		id, name, _ := strings.Cut(f.Name, "/")
		if folders[id] == nil {
			folders[id] = folder{}
		}
		folders[id][name] = f
	}
	var list index
	text, err := folders[indexFile].Part("")
	if err != nil {
		return nil, fmt.Errorf("not a kvlab bundle: it has no readable %s", indexFile)
	}
	err = json.Unmarshal(text, &list)
	if list.Version < 1 || list.Version > Version {
		return nil, fmt.Errorf("the bundle has format %d and this kvlab reads %d; export it again", list.Version, Version)
	} else if err != nil {
		return nil, fmt.Errorf("the bundle is damaged: %w", err)
	}
	b := &Bundle{Link: list.Link, Runs: map[string]*Recording{}}
	for id, run := range list.Runs {
		b.Runs[id] = &Recording{Run: run, Parts: folders[id]}
	}
	return b, nil
}

type folder map[string]*zip.File

func (f folder) Names() ([]string, error) { return slices.Sorted(maps.Keys(f)), nil }

func (f folder) Part(name string) ([]byte, error) {
	if f[name] == nil {
		return nil, ErrNotStored
	}
	if f[name].UncompressedSize64 > maxFileBytes {
		return nil, errDamaged
	}
	r, err := f[name].Open()
	if err != nil {
		return nil, err
	}
	defer r.Close()
	return io.ReadAll(r)
}
