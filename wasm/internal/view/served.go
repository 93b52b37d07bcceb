package view

import (
	"cmp"

	"kvlab/server/protocol"
	"kvlab/wasm/internal/state"
	"kvlab/wasm/internal/ui"
)

var servedStates = map[string]string{
	protocol.ServedUncertified: "not certified",
	protocol.ServedCertified:   "certified, not audited",
	protocol.ServedAudited:     "certified and audited",
	protocol.ServedFallback:    "fell back",
}

// fallbackBanners tell whoever opens the page that a served name has lost its certificate.
func (p *Page) fallbackBanners() ui.Part {
	var banners ui.Group
	for _, s := range p.app.Served {
		banners = append(banners, ui.If(s.Fallback != "",
			notice("warning fallback", "The served name "+s.Name+" has fallen back to the full cache.", button("Show why", p.opens(state.DialogServed)))))
	}
	return banners
}

func (p *Page) servedList() ui.Part {
	list := ui.Group{note("Clients give one of these names as the model, to OpenAI's routes at " + p.app.ServedURL() + ".")}
	for _, s := range p.app.Served {
		list = append(list, p.servedName(s))
	}
	return list
}

func (p *Page) servedName(s protocol.Served) *ui.Node {
	var links ui.Group
	for _, link := range s.Disagreements {
		links = append(links, el("li.row", ui.Key(link.ID),
			el("a", attr("href", p.app.LinkURL(link.ID)), attr("target", "_blank"), text(link.Name)),
			el("span.note", text(link.Created.Format("2006-01-02")))))
	}
	return el("section.served", ui.Key(s.Name),
		el("div.name", el("h3", text(s.Name)), el("span.badge", ui.If(s.Fallback != "", ui.Class("stale")), text(cmp.Or(servedStates[s.State], s.State)))),
		note(s.Policy+" on "+s.Model),
		ui.If(s.Fallback == "" && s.Promise != "", el("p", text(s.Promise))),
		ui.If(s.Fallback != "", notice("warning", sentence(s.Fallback), button("Clear the fallback", func() { p.app.ClearFallback(s.Name) }))),
		ui.If(s.AuditShare > 0 || s.Audited > 0, auditFigures(s)),
		ui.If(len(links) > 0, note("The newest disagreements, each beside the full cache:"), el("ul.rows", links)))
}

func auditFigures(s protocol.Served) *ui.Node {
	figure := func(name, format string, args ...any) *ui.Node {
		return el("div", el("dt", text(name)), el("dd", textf(format, args...)))
	}
	return el("dl.figures",
		figure("Audited share", "%.3g%%", 100*s.AuditShare),
		figure("Disagreed", "%d of %d", s.Disagreed, s.Audited),
		figure("Certified bound", "%.3g%%", 100*s.Bound),
		figure("Toward an alarm", "%.0f%%", 100*min(s.Evidence, 1)))
}
