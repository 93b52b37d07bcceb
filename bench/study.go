package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// studyLengths are those of the replies, one task of studyItems items for each.
var studyLengths = []int{200, 1000, 400, 800, 600}

const studyItems, studyArms = 3, 6

// study times the whole command. Its five policies keep other entries from the first step
// on, so no two arms share their work.
func (a *arena) study() contestant {
	return contestant{oursQ8, names[oursQ8], func() (_ float64, err error) {
		out, err := os.MkdirTemp("", "kvlab-bench")
		if err != nil {
			return 0, err
		}
		defer func() { err = errors.Join(err, os.RemoveAll(out)) }()
		var spec strings.Builder
		spec.WriteString("policies: [streaming]\nbudgets: [224, 232, 240, 248, 256]\nignore_eos: true\nnoise: none\nlatency_items: 0\ntasks:\n")
		tokens := 0
		for _, length := range studyLengths {
			fmt.Fprintf(&spec, "  - {kind: needle, name: reply-%d, seed: %[1]d, length: 288, items: %d, max_tokens: %[1]d}\n", length, studyItems)
			tokens += length * studyItems * studyArms
		}
		p, err := a.runKvlab(nil, []byte(spec.String()), oursQ8, a.threads, "study", "-", "--model", a.model, "--out", filepath.Join(out, "results"))
		return float64(tokens) / p.seconds, err
	}}
}
