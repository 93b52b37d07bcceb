package web_test

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/gorilla/websocket"

	"kvlab/internal/testserver"
	"kvlab/server"
	"kvlab/web"
	"kvlab/web/internal/tab"
)

const firefoxPatience = 2 * time.Minute

// firefox is one tab, driven over WebDriver BiDi.
type firefox struct {
	t                  *testing.T
	socket             *websocket.Conn
	context, downloads string
	calls              int
}

type fields = map[string]any

func launchFirefox(t *testing.T) *firefox {
	if _, err := web.Page(""); err != nil {
		t.Skip(err)
	}
	esr, _ := exec.LookPath("firefox-esr")
	plain, _ := exec.LookPath("firefox")
	if esr == "" && plain == "" {
		t.Skip("Firefox is not installed")
	}
	f, profile := &firefox{t: t, downloads: t.TempDir()}, t.TempDir()
	// With no names to look up and no proxy, it reaches only the test's server.
	preferences := fmt.Sprintf(`user_pref("network.dns.disabled", true); user_pref("network.proxy.type", 0);
		user_pref("browser.download.folderList", 2); user_pref("browser.download.dir", %q);`, f.downloads)
	if err := os.WriteFile(filepath.Join(profile, "user.js"), []byte(preferences), 0o600); err != nil {
		t.Fatal(err)
	}
	cmd := exec.CommandContext(t.Context(), cmp.Or(esr, plain), "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port", "0")
	cmd.Env = append(os.Environ(), "HOME="+profile)
	output, err := cmd.StderrPipe()
	if err := cmp.Or(err, cmd.Start()); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Wait() }) // the test's context has killed it
	var address string
	for lines := bufio.NewScanner(output); address == "" && lines.Scan(); {
		_, address, _ = strings.Cut(lines.Text(), "WebDriver BiDi listening on ")
	}
	f.socket, _, err = websocket.DefaultDialer.Dial(address+"/session", nil) //nolint:bodyclose // the dialer has closed it
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = f.socket.Close() })
	f.call("session.new", fields{"capabilities": fields{}}, new(any))
	f.call("session.subscribe", fields{"events": []string{"log.entryAdded"}}, new(any))
	var created struct{ Context string }
	f.call("browsingContext.create", fields{"type": "tab"}, &created)
	f.context = created.Context
	f.call("browsingContext.setViewport", fields{"context": f.context, "viewport": fields{"width": 1440, "height": 900}}, new(any))
	return f
}

// call sends a command, and fails the test for any error that the page logs meanwhile.
func (f *firefox) call(method string, params fields, result any) {
	f.t.Helper()
	f.calls++
	err := cmp.Or(f.socket.SetReadDeadline(time.Now().Add(firefoxPatience)), f.socket.WriteJSON(fields{"id": f.calls, "method": method, "params": params}))
	for err == nil {
		var reply struct {
			ID             int
			Error, Message string
			Params         struct{ Level, Text string }
			Result         json.RawMessage
		}
		err = f.socket.ReadJSON(&reply)
		switch {
		case reply.Params.Level == "error":
			f.t.Errorf("console: %s", reply.Params.Text)
		case reply.Error != "":
			f.t.Fatalf("%s: %s: %s", method, reply.Error, reply.Message)
		case reply.ID == f.calls && json.Unmarshal(reply.Result, result) == nil:
			return
		}
	}
	f.t.Fatalf("%s: %v", method, err)
}

func (f *firefox) visit(address string) {
	f.call("browsingContext.navigate", fields{"context": f.context, "url": address, "wait": "complete"}, new(any))
}

// until waits for an expression to be true, and returns it as text.
func (f *firefox) until(expression string) string {
	f.t.Helper()
	for end := time.Now().Add(firefoxPatience); time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
		var got struct{ Result struct{ Value string } }
		f.call("script.evaluate", fields{"expression": "String((" + expression + ") || '')", "target": fields{"context": f.context}, "awaitPromise": false, "userActivation": true}, &got)
		if got.Result.Value != "" {
			return got.Result.Value
		}
	}
	f.t.Fatalf("gave up waiting for %s", expression)
	return ""
}

func (f *firefox) see(selector, text string) {
	f.t.Helper()
	f.until(tab.Find(selector, text))
}

func (f *firefox) click(selector, text string) {
	f.t.Helper()
	f.until(`(e => e && (e.click(), true))(` + tab.Find(selector, text) + `)`)
}

func (f *firefox) fill(selector, value string) {
	f.t.Helper()
	f.until(fmt.Sprintf(`(e => e && (e.value = %q, e.dispatchEvent(new Event("input", {bubbles: true})), true))(document.querySelector(%q))`, value, selector))
}

func (f *firefox) downloaded() string {
	f.t.Helper()
	for end := time.Now().Add(firefoxPatience); time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
		files, _ := filepath.Glob(filepath.Join(f.downloads, "*"))
		if len(files) == 1 && filepath.Ext(files[0]) == ".html" && read(f.t, files[0]) != "" {
			return files[0]
		}
	}
	f.t.Fatal("nothing was saved")
	return ""
}

func TestFromNewNotebookToExportInFirefox(t *testing.T) {
	want, s := kvlabRun(t, testserver.Story), testserver.Start(t, server.Options{})
	f := launchFirefox(t)
	showsTheRun := func() {
		t.Helper()
		f.fill(`.scrubber [type="range"]`, "23")
		f.see(".scrubber", "Step 23 of 23")
		for i, lane := range want.Lanes {
			text, _ := json.Marshal(lane.Text)
			f.until(fmt.Sprintf(`document.querySelectorAll(".pane.output")[%d]?.textContent == %s`, i, text))
		}
		f.see(".prompt .gone", "")
		f.see(`[data-figure="kl"] svg path`, "")
		f.see(`[data-figure="retention"] canvas`, "")
	}
	f.visit(s.URL)
	f.click(".bar button", "Notebooks")
	f.click("dialog button", "New notebook")
	f.see("h1", "Untitled")
	f.click(".tabs button", "YAML")
	f.fill(".code textarea", testserver.Story)
	f.see(".cell-title", "up to 24 tokens")
	f.click(".cell-head button", "Run")
	f.see(`.results[data-state="done"]`, "")
	showsTheRun()

	f.click("button.why", "")
	f.see(".drawer .odds", "%")
	f.click(".drawer button", "Pin and rerun")
	f.see(".pin-answer", "in the control")
	f.fill(`.scrubber [name="position"]`, "20")
	f.see(`[data-figure="token-score"]`, "")

	f.click(".cell-head button", "Share")
	f.click("dialog button", "Create link")
	link := f.until(`document.querySelector("#share-url")?.value`)
	f.click("dialog button", "Export")
	file := f.downloaded()
	f.visit(link)
	showsTheRun()
	f.visit("about:blank")
	s.Stop()
	f.visit("file://" + file)
	showsTheRun()
}
