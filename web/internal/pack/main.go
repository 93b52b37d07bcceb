// Command pack checks the page's built and third-party files, and compresses them
// into the folder that package web embeds.
package main

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"

	"github.com/andybalholm/brotli"
)

func main() {
	wasm := flag.String("wasm", "", "the compiled front end")
	goroot := flag.String("goroot", "", "the Go installation that compiled it")
	echarts := flag.String("echarts", "", "the unpacked npm package echarts")
	sum := flag.String("sha256", "", "the checksum of its echarts.min.js")
	out := flag.String("out", "", "the folder to fill")
	flag.Parse()
	log.SetFlags(0)

	script := filepath.Join(*echarts, "dist", "echarts.min.js")
	if got := fmt.Sprintf("%x", sha256.Sum256(read(script))); got != *sum {
		log.Fatalf("%s has SHA-256 %s, not %s; delete %s and build again", script, got, *sum, filepath.Dir(*echarts))
	}
	licences := fmt.Appendf(nil, "This page contains Apache ECharts.\n\n%s\n%s\n%s",
		read(*echarts, "NOTICE"), read(*echarts, "LICENSE"), read(*echarts, "licenses", "LICENSE-d3"))
	for name, data := range map[string][]byte{
		"kvlab.wasm":     read(*wasm),
		"wasm_exec.js":   read(*goroot, "lib", "wasm", "wasm_exec.js"),
		"echarts.min.js": read(script),
		"licences.txt":   licences,
	} {
		if err := compress(filepath.Join(*out, name), data); err != nil {
			log.Fatal(err)
		}
	}
}

func read(path ...string) []byte {
	data, err := os.ReadFile(filepath.Join(path...))
	if err != nil {
		log.Fatal(err)
	}
	return data
}

// brotliLevel is the highest that takes seconds, and not a minute.
const brotliLevel = 9

// compress writes data to path.gz and path.br, unless the checksum in the first's header shows that it is there.
func compress(path string, data []byte) error {
	sum := fmt.Sprintf("%x gzip and brotli", sha256.Sum256(data))
	if old, err := os.ReadFile(path + ".gz"); err == nil {
		if r, err := gzip.NewReader(bytes.NewReader(old)); err == nil && r.Comment == sum {
			return nil
		}
	}
	var gzipped, brotlied bytes.Buffer
	z, err := gzip.NewWriterLevel(&gzipped, gzip.BestCompression)
	if err != nil {
		return err
	}
	z.Comment = sum
	b := brotli.NewWriterOptions(&brotlied, brotli.WriterOptions{Quality: brotliLevel, LGWin: 24})
	_, err = io.MultiWriter(z, b).Write(data)
	if err := errors.Join(err, z.Close(), b.Close()); err != nil {
		return err
	}
	// An interrupted build must not leave half a file under the right checksum, so that comes last.
	if err := errors.Join(os.WriteFile(path+".br", brotlied.Bytes(), 0o644), os.WriteFile(path+".part", gzipped.Bytes(), 0o644)); err != nil {
		return err
	}
	return os.Rename(path+".part", path+".gz")
}
