package view

import (
	"fmt"

	"kvlab/engine/experiment"
	"kvlab/server/protocol"
	"kvlab/wasm/internal/form"
	"kvlab/wasm/internal/look"
	"kvlab/wasm/internal/state"
	"kvlab/wasm/internal/ui"
)

// model is the form's fields for the model and its weights.
func (s settings) model() *ui.Node {
	defaultModel := experiment.DefaultModel
	if len(s.app.Info.Models) > 0 {
		defaultModel = s.app.Info.Models[0].Name
	}
	return el("div.fields.model", s.value("Model", "model", defaultModel),
		field("Weights", choice(s.cell.Form.Text("weights"), "default", []string{"q8"}, s.writes((*form.Form).SetValue, "weights"), attr("name", "weights")), s.faulty("weights")),
		button("Choose…", func() {
			s.page.editing, s.page.entry = s.cell, ""
			s.app.PickModel(s.cell)
		}, labelled("Choose a model")))
}

func (p *Page) modelPicker() ui.Part {
	a := p.app
	var rows ui.Group
	for _, m := range a.Models {
		use := func(label, weights string) *ui.Node {
			return button(label, func() { a.UseModel(p.editing, m.Name, weights) }, labelled(label+": "+m.Name))
		}
		rows = append(rows, el("li", ui.Key(m.Name), el("div", el("strong", text(m.Name)), modelFacts(m)), el("div.actions", use("Use", ""), use("Use q8", "q8"))))
	}
	return ui.Group{
		el("ul.choices-list", rows),
		ui.If(a.Info.AnyHubModel, p.entryForm("Another hub id", "Look up", a.OfferModel)),
		note("Sizes come from each model's config, and the caches come on top of them. " +
			"q8 rounds the weights to 8 bits, which is faster and changes the model a little. Once you choose, the cell estimates its time."),
	}
}

func modelFacts(m *state.ModelChoice) ui.Part {
	where := map[bool]string{false: "On this machine", true: "Not on this machine"}[m.Download]
	switch {
	case m.Problem != nil:
		return note("%s. Its size is not known: %s", where, m.Problem.Message)
	case m.Facts == nil:
		return note("%s. Reading its config…", where)
	}
	f := m.Facts
	if m.Download {
		where = "A download of about " + look.Bytes(float64(f.WeightBytes))
	}
	fit, fits := fitWords(f)
	return ui.Group{
		note("%s · %s parameters · context %s", where, parameterWords(f.Parameters), look.Count(f.Context)),
		el("p.note", ui.If(!fits, ui.Class("stale")), text(fit)),
	}
}

// fitWords sets a model's weights against the free memory. fits is false if they are known not to.
func fitWords(f *protocol.ModelFacts) (words string, fits bool) {
	sizes := fmt.Sprintf("weights take %s, or about %s as q8", look.Bytes(float64(f.WeightBytes)), look.Bytes(float64(f.Parameters)))
	free := fmt.Sprintf("about %s is free", look.Bytes(float64(f.FreeBytes)))
	switch {
	case f.Loaded:
		return "It is in memory: its " + sizes + ".", true
	case f.FreeBytes == 0:
		return "Its " + sizes + ". Whether they fit is not known, as this device does not tell its free memory.", true
	case f.WeightBytes < f.FreeBytes:
		return "It fits: its " + sizes + ", and " + free + ".", true
	case f.Parameters < f.FreeBytes:
		return "It fits only as q8: its " + sizes + ", and " + free + ".", false
	}
	return "It does not fit: its " + sizes + ", and " + free + ".", false
}

func parameterWords(n int64) string {
	switch {
	case n >= 1e9:
		return fmt.Sprintf("%.1f billion", float64(n)/1e9)
	case n >= 1e6:
		return fmt.Sprintf("%.0f million", float64(n)/1e6)
	}
	return look.Count(int(n))
}
