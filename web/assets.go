package web

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"net/http"
	"path"
	"strings"
	"sync"
	"time"
)

// The system's own table is not used, as Windows may call a script text/plain.
var contentTypes = map[string]string{
	".wasm": "application/wasm",
	".js":   "text/javascript; charset=utf-8",
	".css":  "text/css; charset=utf-8",
	".svg":  "image/svg+xml",
	".zip":  "application/zip",
	".txt":  "text/plain; charset=utf-8",
}

// asset is one file as it is embedded.
type asset struct {
	data    []byte
	gzipped bool
	// brotli, if there is one, is a smaller copy. Browsers take it over HTTPS and from their own machine.
	brotli []byte
	tag    string
}

// Assets serves the files that the page loads from assets/ under the server's root.
// It reads only the last element of a request's path.
func Assets() http.Handler {
	var cache sync.Map
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		name := path.Base(r.URL.Path)
		cached, ok := cache.Load(name)
		if !ok {
			a, err := load(name)
			if err != nil {
				http.NotFound(w, r)
				return
			}
			cached, _ = cache.LoadOrStore(name, a)
		}
		cached.(asset).serve(w, r, name)
	})
}

func load(name string) (a asset, err error) {
	for _, file := range []string{"dist/" + name + ".gz", "static/" + name + ".gz", "static/" + name} {
		if a.data, err = embedded.ReadFile(file); err == nil {
			sum := sha256.Sum256(a.data)
			a.gzipped, a.tag = path.Ext(file) != path.Ext(name), hex.EncodeToString(sum[:12])
			break
		}
	}
	a.brotli, _ = embedded.ReadFile("dist/" + name + ".br")
	return a, err
}

func (a asset) plain() ([]byte, error) {
	if !a.gzipped {
		return a.data, nil
	}
	r, err := gzip.NewReader(bytes.NewReader(a.data))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(r)
}

func (a asset) serve(w http.ResponseWriter, r *http.Request, name string) {
	h := w.Header()
	switch accepted := r.Header.Get("Accept-Encoding"); {
	case a.brotli != nil && strings.Contains(accepted, "br"):
		h.Set("Content-Encoding", "br")
		a.data, a.tag = a.brotli, a.tag+"-br"
	case a.gzipped && strings.Contains(accepted, "gzip"):
		h.Set("Content-Encoding", "gzip")
		a.tag += "-gzip"
	default:
		var err error
		if a.data, err = a.plain(); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
	}
	h.Set("Content-Type", contentTypes[path.Ext(name)])
	h.Set("Cache-Control", "no-cache")
	h.Set("ETag", `"`+a.tag+`"`)
	h.Add("Vary", "Accept-Encoding")
	http.ServeContent(w, r, name, time.Time{}, bytes.NewReader(a.data))
}
