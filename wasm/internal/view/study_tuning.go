package view

import (
	"fmt"

	"kvlab/engine/experiment"
	"kvlab/notebooks"
	"kvlab/wasm/internal/form"
	"kvlab/wasm/internal/look"
	"kvlab/wasm/internal/sheet"
	"kvlab/wasm/internal/ui"
)

// tuning is what the page shows of a tune.Result, whose package needs the engine.
type tuning struct {
	Method             string
	Policy             experiment.Policy
	Start, Best        tuned
	Others, Candidates []tuned
	Notes              []string
}

type tuned struct {
	Label, Dropped string
	Items, Wins    int
	KL, Bytes      float64
}

// shownCandidates bounds the rows on the page. The saved table has the same.
const shownCandidates = 32

func tunedTable(rows []tuned) *sheet.Table {
	t := &sheet.Table{Header: []string{"Policy", "KL (nats)", "Mean cache", "Items", "Beats the start on", "Dropped"}}
	anyDropped := false
	for _, o := range rows {
		kl, bytes := sheet.Number(o.KL, look.Number), sheet.Number(o.Bytes, look.Bytes)
		if o.Items == 0 {
			kl, bytes = sheet.Text(look.None), sheet.Text(look.None)
		}
		t.Add(sheet.Text(o.Label), kl, bytes, sheet.Number(float64(o.Items), look.Number), sheet.Number(float64(o.Wins), look.Number), sheet.Text(o.Dropped))
		anyDropped = anyDropped || o.Dropped != ""
	}
	if !anyDropped {
		t.Header = t.Header[:len(t.Header)-1]
		for i := range t.Rows {
			t.Rows[i] = t.Rows[i][:len(t.Header)]
		}
	}
	return t
}

func (r *results) tuningReport(found *tuning) *ui.Node {
	show := func(name, title, caption string, rows []tuned) *ui.Node {
		t := tunedTable(rows)
		return r.figure(figure{name: name, title: title, caption: caption, table: t, data: func() *sheet.Table { return t }}, table(title, t, nil))
	}
	start, best := found.Start, found.Best
	start.Label, best.Label = "start: "+start.Label, "tuned: "+best.Label
	leading := found.Candidates[:min(len(found.Candidates), shownCandidates)]
	title := fmt.Sprintf("All %d candidates (%s)", len(leading), found.Method)
	if len(leading) < len(found.Candidates) {
		title = fmt.Sprintf("The best %d of %d candidates (%s)", len(leading), len(found.Candidates), found.Method)
	}
	var notes ui.Group
	for _, words := range found.Notes {
		notes = append(notes, notice("warning", words))
	}
	empty, _ := form.Parse("")
	policy, c := empty.AddPolicies(found.Policy), r.cell
	return el("div.report",
		show("held-out", "On held-out items", "Mean KL from the full cache, at equal bytes, on items that took no part in the choice. Lower is better.",
			append([]tuned{start, best}, found.Others...)),
		show("candidates", title, "Poor candidates are dropped early, so compare the KL only of rows with as many items.", leading),
		notes,
		el("div.next", el("strong", text("The policy")), el("pre", text(policy)), note("KL is not accuracy: confirm the policy with a study."),
			el("div.actions", button("Copy", func() { r.app.Copy("policy", policy) }),
				ui.If(!r.app.Doc.ReadOnly && c.IsTuning(), button("Confirm it in a study", func() {
					r.app.Add(r.app.Doc.After(c), notebooks.Study, c.Form.AsStudyOf(found.Policy))
				})))))
}
