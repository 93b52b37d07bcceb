package web_test

import (
	"path/filepath"
	"testing"

	"kvlab/internal/testserver"
	"kvlab/server"
)

func TestWindowsAreToldFromEvictions(t *testing.T) {
	s := testserver.Start(t, server.Options{Model: filepath.Join(testserver.Model(), "..", "families", "gemma3")})
	s.Write("test.md", testserver.Block("experiment", "raw: true\n"+testserver.Story))
	p := open(t, s.URL+"#notebook=test.md")
	p.Click(".cell-head button", "Run")
	p.finished()
	p.See(".holds", "Keeps all that the model can see")
	p.See(`[data-figure="texts"]`, "In 2 of its 3 layers this model sees only the last 40 positions")
	p.Click(`.pane.prompt [data-item="10"]`, "")
	p.See(".drawer .fate", "From 2 of 3 heads, at step 0")
	p.See(`.drawer [data-figure="token-score"]`, "")
	shoot(p, "window")
	p.Click(".drawer button", "Close")
	p.Locate(`[data-figure="retention"]`, "", 0.5, 0.5)
	p.See(`[data-figure="retention"] .scale`, "past a window")
	shoot(p, "window-retention")
}
