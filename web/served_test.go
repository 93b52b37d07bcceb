package web_test

import (
	"encoding/json"
	"fmt"
	"html"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"kvlab/internal/testcert"
	"kvlab/internal/testserver"
	"kvlab/server"
	"kvlab/server/client"
	"kvlab/server/protocol"
	"kvlab/web/internal/tab"
)

func TestThePageShowsAndClearsAFallback(t *testing.T) {
	certificate := testcert.Write(t, testserver.Model(), "random:budget=4")
	s := testserver.Start(t, server.Options{Serve: map[string]string{"support": certificate, "exact": "full"}, Audit: 1, KeepAudited: true})
	c := client.Client{URL: s.URL}
	for i, state := 0, ""; state != protocol.ServedFallback; i++ {
		var served []protocol.Served
		request := fmt.Appendf(nil, `{"model": "support", "prompt": "<b>Request %d</b>: the digits are 0 1 2 3 4 5 6 7 8 9, and the code is %d"}`, i, i*37)
		if err := c.Call(t.Context(), protocol.RouteCompletions, request, nil); err != nil || i > 200 {
			t.Fatalf("request %d: %v", i, err)
		}
		if err := c.Call(t.Context(), protocol.RouteServed, nil, &served); err != nil {
			t.Fatal(err)
		}
		state = served[1].State
	}

	p := open(t, s.URL)
	p.Click(".notice.fallback button", "Show why")
	p.See(".served .badge", "not certified")
	p.See(".served .notice", "more often than the certified 5%")
	p.See(".served a", "<b>Request")
	shoot(p, "served")
	disagreement := tab.Eval[string](p.Tab, tab.Find(".served a", "")+".href")
	p.Click(".served button", "Clear the fallback")
	p.See(".served .badge", "certified and audited")
	p.See(".served dd", "0 of 0")
	if p.count(".notice.fallback") != 0 {
		t.Error("the banner outlives the fallback")
	}

	p = open(t, disagreement)
	p.finished()
	p.Until(`document.querySelectorAll(".pane.output").length == 2`)
}

// Jupyter shows an export in a frame that has no address and no origin.
func TestAnExportWorksInASandboxedFrame(t *testing.T) {
	s, p := openNotebook(t, story)
	p.Click("button", "Run")
	p.finished()
	var runs []protocol.Summary
	if err := (&client.Client{URL: s.URL}).Call(t.Context(), protocol.RouteRuns, nil, &runs); err != nil {
		t.Fatal(err)
	}
	response, err := http.Get(s.URL + "api/v1/links/" + runs[0].ID + "/export")
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	export, _ := io.ReadAll(response.Body)

	// The frame cannot be looked into, so a script of the test's takes the place of the export's policy, and reports.
	const probe = `<script>setInterval(() => {
		const lanes = document.querySelectorAll(".pane.output");
		document.querySelector(".results")?.dispatchEvent(new KeyboardEvent("keydown", {key: "ArrowLeft", bubbles: true}));
		parent.postMessage(JSON.stringify({lanes: lanes.length, address: location.hash}), "*");
	}, 200)</script>`
	framed := strings.Replace(string(export), "Content-Security-Policy", "none", 1) + probe
	path := filepath.Join(t.TempDir(), "jupyter.html")
	outer := `<script>onmessage = e => window.report = e.data</script><iframe sandbox="allow-scripts allow-downloads" width="1200" height="760" srcdoc="` +
		html.EscapeString(framed) + `"></iframe>`
	if err := os.WriteFile(path, []byte(outer), 0o600); err != nil {
		t.Fatal(err)
	}
	p = open(t, "file://"+path)
	p.Until(`window.report?.includes("step=")`)
	var report struct{ Lanes int }
	if err := json.Unmarshal([]byte(tab.Eval[string](p.Tab, "window.report")), &report); err != nil || report.Lanes != 3 {
		t.Errorf("the frame shows %d lanes: %v", report.Lanes, err)
	}
}
