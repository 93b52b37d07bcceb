package model

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"

	"kvlab/engine/backend"
)

// Origin stamps the weights in dir without reading them: by their digests in the hub's
// cache, and by each file's size and times. It is zero if a file is missing.
//
// Call it before Open. Files that change in between then get a stamp that never recurs.
func Origin(dir string) backend.Origin {
	folder, dirErr := filepath.Abs(dir)
	config, configErr := readJSON(filepath.Join(dir, "config.json"))
	names, err := WeightFiles(dir)
	if dirErr != nil || configErr != nil || err != nil {
		return backend.Origin{}
	}
	list := bytes.NewBuffer(config)
	for _, name := range names {
		// The hub's cache links each file to one that is named by its digest.
		path, err := filepath.EvalSymlinks(filepath.Join(folder, name))
		if err != nil {
			return backend.Origin{}
		}
		info, err := os.Stat(path)
		if err != nil {
			return backend.Origin{}
		}
		fmt.Fprintln(list, path, info.Size(), info.ModTime().UnixNano(), lastChange(path))
	}
	return backend.Origin{Folder: folder, Stamp: hexSum(list.Bytes())}
}
