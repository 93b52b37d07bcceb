package view

import (
	"encoding/json"
	"fmt"
	"math"
	"strings"

	"kvlab/notebooks"
	"kvlab/server/protocol"
	"kvlab/wasm/internal/api"
	"kvlab/wasm/internal/look"
	"kvlab/wasm/internal/state"
	"kvlab/wasm/internal/ui"
)

// estimate shows a cell's dry run, if there is one.
func estimate(c *state.Cell) *ui.Node {
	switch run := c.Estimate; {
	case run == nil:
		return nil
	case run.Running():
		return progress(&run.Task, "Estimating")
	case run.Problem != nil:
		return problemNotice(run.Problem)
	case c.Kind == notebooks.Study:
		return studyEstimate(run.Report)
	default:
		return forecast(run.Report)
	}
}

func studyEstimate(data []byte) *ui.Node {
	var cost struct{ Text []string }
	if err := json.Unmarshal(data, &cost); err != nil {
		return problemNotice(api.Damaged(err))
	}
	var paragraphs ui.Group
	for i, paragraph := range cost.Text {
		item, listed := strings.CutPrefix(paragraph, "- ")
		paragraphs = append(paragraphs, el("p", ui.If(i == 0, ui.Class("name")), ui.If(listed, ui.Class("item")), text(item)))
	}
	return el("div.notice.estimate.paragraphs", role("status"), paragraphs)
}

func forecast(data []byte) *ui.Node {
	var f protocol.Forecast
	if err := json.Unmarshal(data, &f); err != nil {
		return problemNotice(api.Damaged(err))
	}
	if f.Download {
		return notice("estimate", f.Name+" is not on this machine, so the time is not known. The first run downloads it.")
	}
	return notice("estimate", fmt.Sprintf("Roughly %s here if no reply ends early: %s, then %s of %s, with up to %s of cache. "+
		"That scales up a short trial, so long contexts take longer.",
		look.Seconds(math.Ceil(f.Seconds)), look.Plural(f.PromptTokens, "prompt token", "prompt tokens"), look.Plural(f.Steps, "step", "steps"),
		look.Plural(f.Lanes, "lane", "lanes"), look.Bytes(float64(f.CacheBytes))))
}
