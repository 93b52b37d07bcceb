package cli

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"

	"kvlab/engine/experiment"
)

// tensorFile writes safetensors. The header comes first and is known last, so the numbers
// wait in a file of their own. Nothing stands at the path until the whole file does.
type tensorFile struct {
	path, scratch string
	numbers       *os.File
	buffer        *bufio.Writer
	header        map[string]any
	size          int
}

func createTensorFile(path string) (*tensorFile, error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, experiment.Invalidf("%s is not a plain file; give --out a file name such as run.safetensors", path)
	}
	scratch, err := os.MkdirTemp(filepath.Dir(path), ".kvlab-dump-")
	if err != nil {
		return nil, experiment.Invalidf("%s cannot be written (%v); give --out a file in a folder that exists", path, errors.Unwrap(err))
	}
	numbers, err := os.Create(filepath.Join(scratch, "numbers"))
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(scratch))
	}
	return &tensorFile{path: path, scratch: scratch, numbers: numbers, buffer: bufio.NewWriter(numbers), header: map[string]any{}}, nil
}

// add appends a tensor, whose data is a slice of numbers.
func (f *tensorFile) add(name, dtype string, shape []int, data any) error {
	start := f.size
	f.size += binary.Size(data)
	f.header[name] = struct {
		DType   string `json:"dtype"`
		Shape   []int  `json:"shape"`
		Offsets [2]int `json:"data_offsets"`
	}{dtype, shape, [2]int{start, f.size}}
	return binary.Write(f.buffer, binary.LittleEndian, data)
}

func (f *tensorFile) finish(metadata map[string]string) error {
	f.header["__metadata__"] = metadata
	header, err := json.Marshal(f.header)
	if err := errors.Join(err, f.buffer.Flush()); err != nil {
		return err
	}
	header = append(header, bytes.Repeat([]byte(" "), -len(header)&7)...) // aligns the numbers
	whole, err := os.Create(filepath.Join(f.scratch, "whole"))
	if err != nil {
		return err
	}
	length := binary.LittleEndian.AppendUint64(nil, uint64(len(header)))
	_, err = io.Copy(whole, io.MultiReader(bytes.NewReader(length), bytes.NewReader(header), io.NewSectionReader(f.numbers, 0, int64(f.size))))
	if err := errors.Join(err, whole.Close()); err != nil {
		return err
	}
	return os.Rename(whole.Name(), f.path)
}

// discard removes the scratch files.
func (f *tensorFile) discard() {
	_ = f.numbers.Close()
	_ = os.RemoveAll(f.scratch)
}
