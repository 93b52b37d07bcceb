package cli

import (
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/term"

	"kvlab/engine/experiment"
)

// statusLine shows progress: on a terminal as one line that is rewritten, and
// elsewhere as a line every few seconds, so that quick runs print nothing.
type statusLine struct {
	mu       sync.Mutex
	w        io.Writer
	terminal bool
	shown    time.Time
}

func newStatusLine(w io.Writer) *statusLine {
	file, ok := w.(*os.File)
	return &statusLine{w: w, terminal: ok && term.IsTerminal(int(file.Fd())), shown: time.Now()}
}

func progressPrinter(stderr io.Writer) func(experiment.Progress) { return newStatusLine(stderr).show }

func (s *statusLine) show(p experiment.Progress) {
	s.mu.Lock()
	defer s.mu.Unlock()
	format, interval := "%s\n", 5*time.Second
	if s.terminal {
		// The cursor goes back, so whatever is printed next takes the line.
		format, interval = "\x1b[K%.78s\r", 100*time.Millisecond
	}
	// A pause is told once, so it must not be passed over.
	if time.Since(s.shown) < interval && p.Phase != "paused" {
		return
	}
	s.shown = time.Now()
	line := oneLine(printable(p.Phase + " " + p.Detail))
	switch {
	case p.Phase == "download" && p.Total > 0:
		line += fmt.Sprintf(": %s of %s (%d%%)", formatBytes(p.Done), formatBytes(p.Total), 100*p.Done/p.Total)
	case p.Total > 0:
		line += fmt.Sprintf(": %d of %d", p.Done, p.Total)
	}
	_, _ = fmt.Fprintf(s.w, format, line)
}

func (s *statusLine) clear() {
	if s.terminal {
		_, _ = fmt.Fprint(s.w, "\x1b[K")
	}
}
