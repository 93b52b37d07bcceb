// Command dist writes the release archives and their checksums. `make dist` runs
// it from the root of the repository, once the page is built.
package main

import (
	"bytes"
	"crypto/sha256"
	"flag"
	"fmt"
	"io/fs"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// shipped are the files and folders that go beside the program, as patterns.
var shipped = []string{"README.md", "LICENSE*", "docs", "examples", "notebooks/*.md", "studies/*.yaml", "studies/tune/*.yaml", "studies/findings/*.yaml", "studies/findings/*.csv", "findings/scores"}

type release struct {
	version, flags, echarts, out string
}

// platform is GOOS/GOARCH.
type platform string

func main() {
	log.SetFlags(0)
	var r release
	flag.StringVar(&r.version, "version", "dev", "the version that kvlab reports")
	flag.StringVar(&r.flags, "flags", "-trimpath", "flags for go build")
	flag.StringVar(&r.echarts, "echarts", "", "the folder of the ECharts package")
	flag.StringVar(&r.out, "out", "dist", "the folder to write to")
	flag.Parse()
	if err := r.write(flag.Args()); err != nil {
		log.Fatal("dist: ", err)
	}
}

func (r release) write(platforms []string) error {
	if err := os.MkdirAll(r.out, 0o777); err != nil {
		return err
	}
	var sums bytes.Buffer
	for _, p := range platforms {
		name, data, err := r.archive(platform(p))
		if err != nil {
			return fmt.Errorf("%s: %w", p, err)
		}
		if err := os.WriteFile(filepath.Join(r.out, name), data, 0o666); err != nil {
			return err
		}
		fmt.Fprintf(&sums, "%x  %s\n", sha256.Sum256(data), name)
		log.Printf("%s: %.1f MB", filepath.Join(r.out, name), float64(len(data))/1e6)
	}
	return os.WriteFile(filepath.Join(r.out, "SHA256SUMS"), sums.Bytes(), 0o666)
}

func (r release) archive(p platform) (name string, data []byte, err error) {
	program, suffix, pack := "kvlab", ".tar.gz", tarball
	if strings.HasPrefix(string(p), "windows/") {
		program, suffix, pack = "kvlab.exe", ".zip", zipped
	}
	binary, err := r.build(p)
	if err != nil {
		return "", nil, err
	}
	notices, err := r.notices(p)
	if err != nil {
		return "", nil, err
	}
	files, err := readShipped(os.DirFS("."))
	if err != nil {
		return "", nil, err
	}
	folder := strings.ReplaceAll("kvlab-"+r.version+"-"+string(p), "/", "-")
	data, err = pack(folder, append(files, file{program, 0o755, binary}, file{"THIRD_PARTY_NOTICES.txt", 0o644, notices}))
	return folder + suffix, data, err
}

func (r release) build(p platform) ([]byte, error) {
	path := filepath.Join(r.out, ".kvlab")
	defer func() { _ = os.Remove(path) }()
	args := slices.Concat([]string{"build"}, strings.Fields(r.flags), []string{"-ldflags=-s -w -X main.version=" + r.version, "-o", path, "./cmd/kvlab"})
	if _, err := p.goTool(args...); err != nil {
		return nil, err
	}
	return os.ReadFile(path)
}

func (p platform) goTool(args ...string) ([]byte, error) {
	goos, goarch, ok := strings.Cut(string(p), "/")
	if !ok {
		return nil, fmt.Errorf("a platform is written like linux/amd64, not %q", p)
	}
	cmd := exec.Command("go", args...)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS="+goos, "GOARCH="+goarch)
	cmd.Stderr = os.Stderr
	return cmd.Output()
}

func readShipped(root fs.FS) (files []file, err error) {
	add := func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() && (entry.Name() == "node_modules" || strings.ContainsAny(entry.Name()[:1], "._")) {
			return fs.SkipDir
		} else if entry.IsDir() {
			return nil
		}
		data, err := fs.ReadFile(root, path)
		files = append(files, file{path, 0o644, data})
		return err
	}
	for _, pattern := range shipped {
		matches, _ := fs.Glob(root, pattern) // fails only on a malformed pattern
		for _, match := range matches {
			if err := fs.WalkDir(root, match, add); err != nil {
				return nil, err
			}
		}
	}
	return files, nil
}
