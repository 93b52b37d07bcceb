package web_test

import (
	"fmt"
	"strings"
	"testing"

	"kvlab/internal/testserver"
	"kvlab/server"
)

func TestALongReplyFoldsScrollsAndShowsWhatItLookedAt(t *testing.T) {
	reply := "<think>" + strings.Repeat("6 x 7?\n", 20) + "</think>It is 42."
	_, p := openNotebook(t, testserver.Block("experiment", fmt.Sprintf("prompt: What is six times seven?\nreply: %q\nanswer: 42\nbudget: 48\n"+
		"policies: [full, streaming, {name: h2o, label: heavy hitters with a name that is far too long for one line}, snapkv]", reply)))
	p.Resize(1280, 900)
	p.Click(".cell-head button", "Run")
	p.finished()
	p.See(".judged.right", "Right: 42")
	p.See(".token.fold", "")
	p.Until(`[...document.querySelectorAll(".lane-head > *")].every(e => e.scrollWidth <= e.clientWidth + 1)`)
	p.Locate(`[data-figure="strips"]`, "", 0.5, 0.5)
	shoot(p, "reasoning")

	p.Click(".token.fold", "")
	p.See(".pane.output", "6 x 7?")
	p.Settle()
	p.Until(`(document.querySelector(".pane.output").scrollTop = 96, true)`)
	p.Until(`[...document.querySelectorAll(".pane.output")].every(e => e.scrollTop == 96)`)
	p.Click(".strip-row:nth-child(2) .strip", "")
	p.Until(`location.hash.includes("step=")`)
	p.Click(`.lane:nth-child(2) .pane.output [data-item="70"]`, "")
	p.See(".drawer .focus .lost", "lost")
	shoot(p, "reasoning-token")
}

func TestAConversationShowsItsTurnsOnce(t *testing.T) {
	_, p := openNotebook(t, testserver.Block("experiment", `turns:
  - My order is 7316, and it is late.
  - {role: assistant, content: When did you place it?}
  - Last Tuesday.
  - {role: assistant, content: It takes ten days.}
  - Which order was it?
answer_turns: true
max_tokens: 8
budget: 48
shadow: true
policies: [full, truncate, h2o]`))
	p.Click(".cell-head button", "Run")
	p.finished()
	p.See(".scrubber .turn-mark", "3")
	p.See(`[data-figure="replies"]`, "Reply 2, as logged: It takes ten days.")
	p.See(".lane:nth-child(2) .pane.output", "Which order")
	if text := p.text(".lane:nth-child(2) .pane.output"); strings.Count(text, "Last Tuesday") != 1 {
		t.Errorf("the lane truncate shows %q", text)
	}
	p.Locate(`[data-figure="kl"]`, "", 0.5, 0.5)
	p.See(`[data-figure="kl"] .turn-mark`, "2")
	p.See(`[data-figure="retention"] .turn-mark`, "2")
	shoot(p, "turns")
}

func TestTheReasoningNotebookOpensOnItsRecording(t *testing.T) {
	p := open(t, testserver.Start(t, server.Options{}).URL+"#notebook=reasoning.md")
	p.See(".recorded", "This is a recording of HuggingFaceTB/SmolLM3-3B")
	p.See(".judged.right", "13")
	p.See(".said.none", "still thinking")
	p.Locate(`[data-figure="strips"]`, "", 0.5, 0.5)
	shoot(p, "recorded")
	p.Click(".lane:nth-child(2) .token.fold", "")
	p.Click(`.lane:nth-child(2) .pane.output [data-item="690"]`, "")
	p.See(".drawer", "The full cache's text had ended")
	p.Fill(`.scrubber [name="position"]`, "200")
	p.See(".drawer .focus", "held")
	shoot(p, "recorded-token")
}
