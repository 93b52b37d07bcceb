package web_test

import (
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"testing"

	"kvlab/internal/recording"
	"kvlab/notebooks"
	"kvlab/server/protocol"
	"kvlab/web"
)

func get(path string, headers ...string) *httptest.ResponseRecorder {
	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, path, nil)
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	web.Assets().ServeHTTP(w, r)
	return w
}

func TestFirstLoadIsUnder3MB(t *testing.T) {
	shell, err := web.Page("./")
	if err != nil {
		t.Skip(err)
	}
	total := len(shell)
	for _, path := range append(regexp.MustCompile(`/assets/[\w.]+`).FindAllString(string(shell), -1), "/assets/kvlab.wasm") {
		w := get(path, "Accept-Encoding", "gzip, deflate, br")
		if w.Code != http.StatusOK || w.Header().Get("Content-Type") == "" {
			t.Errorf("%s: status %d, type %q", path, w.Code, w.Header().Get("Content-Type"))
		}
		if again := get(path, "Accept-Encoding", "gzip, deflate, br", "If-None-Match", w.Header().Get("ETag")); again.Code != http.StatusNotModified {
			t.Errorf("%s is sent again", path)
		}
		total += w.Body.Len()
	}
	t.Logf("the first load is %d bytes", total)
	if total >= 3e6 {
		t.Error("that is too much")
	}
	if plain := get("/assets/kvlab.wasm").Body.String(); !strings.HasPrefix(plain, "\x00asm") {
		t.Errorf("a client that takes no compression gets %.8q", plain)
	}
	if w := get("/assets/../web.go"); w.Code != http.StatusNotFound {
		t.Errorf("a file that is no asset has status %d", w.Code)
	}
}

func blocks(t *testing.T, text string) (sources []string) {
	book, err := notebooks.Parse([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range book.Cells {
		if c.Kind != notebooks.Prose {
			sources = append(sources, c.Source)
		}
	}
	return sources
}

func TestRecordingsAreOfTheirNotebooks(t *testing.T) {
	for name, asset := range notebooks.Recordings {
		fix := "run make recording NOTEBOOK=" + strings.TrimSuffix(name, ".md")
		bundle, err := recording.ReadBundle(get("/assets/" + asset).Body.Bytes())
		if err != nil {
			t.Fatalf("%v; %s", err, fix)
		}
		if !slices.Equal(blocks(t, bundle.Link.Text), blocks(t, read(t, "../notebooks/"+name))) {
			t.Errorf("the experiments have changed; %s", fix)
		}
		for _, cell := range bundle.Link.Cells {
			series, err := bundle.Runs[cell].View(protocol.NewView(protocol.ViewSeries, 0))
			if steps, _ := recording.DecodeSeries(series); err != nil || len(steps) != bundle.Runs[cell].Run.Steps {
				t.Errorf("the recording does not read (%v); %s", err, fix)
			}
		}
	}
}
