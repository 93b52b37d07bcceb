//go:build !js

// Package testhost stands in for the browser in native tests of the state and the views.
// It talks to a real server, runs all callbacks on the test's goroutine, and has a clock of its own.
package testhost

import (
	"bytes"
	"fmt"
	"html"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gorilla/websocket"
)

// Host is a state.Host and a view.Browser.
type Host struct {
	URL, Path, Fragment, Title, Theme string
	// Exported is the data of an exported page.
	Exported []byte
	// Storage may be shared with the Host of a later visit.
	Storage   map[string]string
	Downloads map[string][]byte
	// Sent has each frame that went to the server.
	Sent []string
	// Down makes requests fail, and Deaf loses their answers.
	Down, Deaf bool
	// Render, if set, is called whenever a browser would build the page.
	Render func()

	t      testing.TB
	events chan func()
	now    time.Duration
	timers []timer
}

type timer struct {
	at time.Duration
	do func()
}

// New returns a Host at an address below a server's root.
func New(t testing.TB, root, address string) *Host {
	h := &Host{URL: root, Storage: map[string]string{}, Downloads: map[string][]byte{}, t: t, events: make(chan func(), 1<<16)}
	h.Path, h.Fragment, _ = strings.Cut(address, "#")
	return h
}

// Until runs callbacks until a condition holds.
func (h *Host) Until(what string, holds func() bool) {
	h.t.Helper()
	for start := time.Now(); ; h.turn() {
		if h.Render != nil {
			h.Render()
		}
		if holds() {
			return
		}
		if time.Since(start) > time.Minute {
			h.t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// Pass lets so much of the Host's own time go by.
func (h *Host) Pass(d time.Duration) {
	end := h.now + d
	h.Until("time has passed", func() bool { return h.now > end })
}

func (h *Host) turn() {
	if i := slices.IndexFunc(h.timers, func(t timer) bool { return t.at <= h.now }); i >= 0 {
		do := h.timers[i].do
		h.timers = slices.Delete(h.timers, i, i+1)
		do()
		return
	}
	select {
	case do := <-h.events:
		do()
	case <-time.After(time.Millisecond):
		h.now += 50 * time.Millisecond
	}
}

// After calls do later.
func (h *Host) After(d time.Duration, do func()) { h.timers = append(h.timers, timer{h.now + d, do}) }

// Fetch asks the server at once, and answers in a later turn.
func (h *Host) Fetch(method, path string, body []byte, done func(int, []byte)) {
	status, answer := 0, []byte(nil)
	h.After(0, func() { done(status, answer) })
	request, err := http.NewRequest(method, h.URL+path, bytes.NewReader(body))
	if err != nil || h.Down {
		return
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return
	}
	defer response.Body.Close()
	if data, err := io.ReadAll(response.Body); err == nil && !h.Deaf {
		status, answer = response.StatusCode, data
	}
}

// Dial opens a websocket.
func (h *Host) Dial(path string, opened func(), received func([]byte), closed func()) func([]byte) {
	if h.Down {
		h.events <- closed
		return nil
	}
	conn, _, err := websocket.DefaultDialer.Dial("ws"+strings.TrimPrefix(h.URL, "http")+path, nil)
	if err != nil {
		h.t.Fatal(err)
	}
	h.t.Cleanup(func() { _ = conn.Close() })
	h.events <- opened
	go func() {
		for {
			_, data, err := conn.ReadMessage()
			if err != nil {
				h.events <- closed
				return
			}
			h.events <- func() { received(data) }
		}
	}()
	return func(data []byte) {
		h.Sent = append(h.Sent, string(data))
		_ = conn.WriteMessage(websocket.TextMessage, data) // the reader finds a broken connection
	}
}

// Root returns URL.
func (h *Host) Root() string { return h.URL }

// Address returns Path and Fragment.
func (h *Host) Address() (path, fragment string) { return h.Path, h.Fragment }

// SetFragment sets Fragment.
func (h *Host) SetFragment(fragment string, _ bool) { h.Fragment = fragment }

// Go sets Path and Fragment, and loads nothing.
func (h *Host) Go(url string) {
	h.Path, h.Fragment, _ = strings.Cut(strings.TrimPrefix(url, h.URL), "#")
}

// SetLook sets Title and Theme.
func (h *Host) SetLook(title, theme string) { h.Title, h.Theme = title, theme }

// PrefersDark is false.
func (h *Host) PrefersDark() bool { return false }

// Bundle returns Exported.
func (h *Host) Bundle() []byte { return h.Exported }

// Recall reads Storage.
func (h *Host) Recall(key string) string { return h.Storage[key] }

// Remember writes Storage.
func (h *Host) Remember(key, value string) { h.Storage[key] = value }

// Download adds to Downloads.
func (h *Host) Download(name string, data []byte) { h.Downloads[name] = data }

// Copy is refused, as on a page that is not secure.
func (h *Host) Copy(_ string, done func(bool)) { done(false) }

// Focus does nothing.
func (h *Host) Focus(string) {}

// Reveal does nothing.
func (h *Host) Reveal(string) {}

// ChartSVG returns the options as text, since only a browser can draw them.
func (h *Host) ChartSVG(options []byte, width, height int) string {
	return fmt.Sprintf(`<svg width="%d" height="%d">%s</svg>`, width, height, html.EscapeString(string(options)))
}

// PNG fails.
func (h *Host) PNG(_ string, done func([]byte)) { done(nil) }
