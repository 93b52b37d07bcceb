// Findings writes docs/findings.md and its plots from the per-item scores in
// scores/ and the text in page.md.tmpl. It runs from the repository's root,
// through make findings.
package main

import (
	"bytes"
	"fmt"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"text/template"
)

func main() {
	if err := write("findings", "docs"); err != nil {
		log.SetFlags(0)
		log.Fatal("findings: ", err)
	}
}

func write(from, to string) error {
	files, err := render(os.DirFS(from))
	if err != nil {
		return err
	}
	for name, data := range files {
		path := filepath.Join(to, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(path, data, 0o644); err != nil {
			return err
		}
	}
	return nil
}

// render gives the page and its plots, by their paths under docs/.
func render(source fs.FS) (map[string][]byte, error) {
	files := map[string][]byte{}
	page, err := template.New("page.md.tmpl").Funcs(template.FuncMap{
		"study": func(name string) (scores, error) { return readScores(source, "scores/"+name+".csv") },
		"plot": func(name, alt string, p plot) string {
			path := "findings/" + name + ".svg"
			files[path] = p.svg(alt)
			return fmt.Sprintf("![%s](%s)", alt, path)
		},
	}).ParseFS(source, "page.md.tmpl")
	if err != nil {
		return nil, fmt.Errorf("%w; run make findings in the repository's root", err)
	}
	var text bytes.Buffer
	if err := page.Execute(&text, nil); err != nil {
		return nil, err
	}
	files["findings.md"] = text.Bytes()
	return files, nil
}
