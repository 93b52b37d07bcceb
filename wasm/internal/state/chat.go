package state

import (
	"strings"

	"kvlab/server/protocol"
	"kvlab/wasm/internal/form"
)

// PasteChat makes a pasted list of messages, or an exported request, the input of an experiment.
func (a *App) PasteChat(c *Cell, pasted string) {
	key := form.Messages
	if c.Form.Has(form.Turns) {
		key = form.Turns
	}
	source, ignored, err := c.Form.PasteChat(key, pasted)
	if err != nil {
		a.fail(protocol.Problemf(protocol.CodeInvalid, "%v", err))
		return
	}
	a.Edit(c, source)
	a.Open("")
	if len(ignored) > 0 {
		a.Notify("Left out of the request: " + strings.Join(ignored, ", ") + ".")
	}
}
