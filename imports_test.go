// Package kvlab_test holds the rules that span the whole module.
package kvlab_test

import (
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// mayImport says which of our packages the code in a folder may import, beside those
// under that folder. Data flows spec → engine → recording → websocket → views, and
// imports never point back. The longest folder that matches applies; a name that
// ends in / stands for a package and all below it.
var mayImport = map[string][]string{
	"engine/experiment":    {},
	"engine/backend":       {"engine/experiment", "engine/internal/"},
	"engine/policy":        {"engine/experiment", "engine/backend", "engine/internal/"},
	"engine/dataset":       {"engine/experiment"},
	"engine/internal":      {"internal/packed", "engine/experiment", "engine/dataset", "engine/backend/", "engine/policy/"},
	"engine/internal/task": {"internal/eval/task"},
	"engine/study":         {"engine/", "internal/eval/"},
	"engine/certify":       {"engine/", "internal/eval/"},
	"engine":               {},
	"gpu":                  {"engine/backend/", "engine/experiment"},
	"gpu/internal/bench":   {"engine", "engine/backend", "engine/experiment", "gpu/"},
	"internal/noise":       {"engine/backend"},
	"notebooks":            {"engine/experiment"},
	"internal":             {"engine/", "server/protocol"},
	"internal/eval":        {"engine/experiment", "engine/dataset", "engine/study/report"},
	"server/protocol":      {"engine/experiment"},
	"server/client":        {"engine/experiment", "server/protocol"},
	"server":               {"engine/", "internal/", "notebooks/", "web"},
	"wasm":                 {"engine/experiment", "engine/study/report", "internal/recording", "server/protocol", "notebooks"},
	"web":                  {},
	"scripts":              {},
	"bench":                {"engine", "engine/bench", "engine/experiment", "server/client", "server/protocol"},
	"findings":             {"engine/certify", "engine/study/"},
	"cmd":                  {"engine/", "gpu/", "internal/", "server/", "notebooks/", "web", "studies"},

	// These drive the whole product from outside, and nothing but tests imports them.
	"internal/testserver":     {"engine/", "server"},
	"web/internal/screenshot": {"server", "web/"},
}

// outsideEngine are libraries that the engine must not bring into a program that uses it.
var outsideEngine = []string{"database/", "modernc.org/", "github.com/gorilla/", "github.com/nats-io/", "github.com/ebitengine/"}

func under(path, folder string) bool {
	return strings.HasPrefix(path+"/", strings.TrimSuffix(folder, "/")+"/")
}

func allowed(from, imported string) bool {
	to, ours := strings.CutPrefix(imported, "kvlab/")
	if to == "internal/noise" {
		return under(from, "engine") || under(from, "gpu") // It makes their test models.
	}
	if !ours {
		inEngine := under(from, "engine") || under(from, "internal/eval")
		return !inEngine || !slices.ContainsFunc(outsideEngine, func(lib string) bool { return under(imported, lib) })
	}
	if to == "internal/textfile" { // it imports nothing of ours
		return true
	}
	area := ""
	for folder := range mayImport {
		if under(from, folder) && len(folder) > len(area) {
			area = folder
		}
	}
	return under(to, area) || slices.ContainsFunc(mayImport[area], func(name string) bool {
		return to == name || strings.HasSuffix(name, "/") && under(to, name)
	})
}

// Reading the files, and not the build, covers the code of every platform.
func TestImportsNeverPointBack(t *testing.T) {
	files := 0
	err := filepath.WalkDir(".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if name := entry.Name(); entry.IsDir() && (name == "testdata" || name == "examples" || name[0] == '.' && path != ".") {
			return fs.SkipDir
		}
		if !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return nil
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		files++
		for _, spec := range file.Imports {
			imported, _ := strconv.Unquote(spec.Path.Value)
			if !allowed(filepath.ToSlash(filepath.Dir(path)), imported) {
				t.Errorf("%s must not import %s", path, imported)
			}
		}
		return nil
	})
	if err != nil || files == 0 {
		t.Fatalf("read %d files: %v", files, err)
	}
}

func TestImportRulesRefuse(t *testing.T) {
	for _, c := range [][2]string{
		{"engine", "kvlab/gpu"},
		{"engine/study", "kvlab/internal/store"},
		{"engine/study", "database/sql"},
		{"engine/experiment", "kvlab/engine/backend"},
		{"engine/internal/cache", "kvlab/engine"},
		{"engine", "kvlab/internal/eval/score"},
		{"internal/eval/task", "kvlab/engine"},
		{"internal/store", "kvlab/server"},
		{"server", "kvlab/gpu"},
		{"wasm/internal/view", "kvlab/engine"},
		{"unlisted", "kvlab/engine"},
	} {
		if allowed(c[0], c[1]) {
			t.Errorf("%s may import %s", c[0], c[1])
		}
	}
}
