package cli

import (
	"bytes"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"kvlab/engine/experiment"
	"kvlab/engine/tune"
	"kvlab/notebooks"
)

// notebookPrefixBytes lets a notebook's cells share the prefill of a common prompt.
const notebookPrefixBytes = 256 << 20

// cellResult is one block of a notebook, as --json prints it.
type cellResult struct {
	Line   int            `json:"line"`
	Kind   notebooks.Kind `json:"kind"`
	Result any            `json:"result,omitempty"`
	Error  string         `json:"error,omitempty"`
}

func isNotebook(path string, data []byte) bool {
	if path != "-" {
		return slices.Contains([]string{".md", ".markdown"}, strings.ToLower(filepath.Ext(path)))
	}
	var spec map[string]any
	hasCell := bytes.Contains(data, []byte("```experiment")) || bytes.Contains(data, []byte("```study"))
	return hasCell && experiment.Decode(data, &spec) != nil
}

// runNotebook runs every block. One that fails does not stop the others.
func (r *runner) runNotebook(data []byte) error {
	if r.dump.asked() {
		return experiment.Invalidf("--dump takes one experiment, and this is a notebook; put the cell in a file of its own")
	}
	notebook, err := notebooks.Parse(data)
	if err != nil {
		return err
	}
	r.prefixBytes = notebookPrefixBytes
	var cells []cellResult
	var failures []error
	for _, cell := range notebook.Cells {
		if cell.Kind == notebooks.Prose {
			continue
		}
		done := cellResult{Line: cell.Line, Kind: cell.Kind}
		var text string
		if done.Result, text, err = r.runCell(cell); err != nil {
			done.Error, failures = err.Error(), append(failures, fmt.Errorf("the %s at line %d: %w", cell.Kind, cell.Line, err))
			text += printable(err.Error()) + "\n"
		}
		cells = append(cells, done)
		if !r.asJSON {
			_, _ = fmt.Fprintf(r.cmd.OutOrStdout(), "== The %s at line %d ==\n\n%s\n", cell.Kind, cell.Line, text)
		}
		if r.cmd.Context().Err() != nil {
			break
		}
	}
	if len(cells) == 0 {
		return experiment.Invalidf("the notebook has nothing to run; add a block that opens with ```experiment")
	}
	if r.asJSON {
		failures = append(failures, printJSON(r.cmd.OutOrStdout(), map[string]any{"cells": cells}))
	}
	return errors.Join(failures...)
}

// runCell returns a block's result as data and as text.
func (r *runner) runCell(cell notebooks.Cell) (any, string, error) {
	if err := cell.Err(); err != nil {
		return nil, "", err
	}
	if cell.Kind == notebooks.Study && tune.Asked([]byte(cell.Source)) {
		return r.runTuningCell(cell)
	}
	if cell.Kind == notebooks.Study {
		return r.runStudyCell(cell)
	}
	var spec experiment.Spec
	if err := spec.UnmarshalJSON([]byte(cell.Source)); err != nil {
		return nil, "", cell.Locate(err)
	}
	result, err := r.runSpec(spec)
	if result == nil {
		return nil, "", err
	}
	return result, r.describe(result), err
}
