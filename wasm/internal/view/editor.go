package view

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"kvlab/engine/experiment"
	"kvlab/notebooks"
	"kvlab/wasm/internal/form"
	"kvlab/wasm/internal/state"
	"kvlab/wasm/internal/ui"
)

// The three words that a newcomer needs.
const (
	cacheWords  = "The cache is the model's memory of the text so far: one entry for each token in each attention head."
	budgetWords = "The budget is how many entries a head may keep, so a policy must evict the rest."
	klWords     = "KL is how far a lane's next-token probabilities lie from the full cache's on the same text, and 0 means equal."
)

// maxColoured bounds the text that is coloured as it is typed.
const maxColoured = 64 << 10

func (p *Page) editor(c *state.Cell) *ui.Node {
	switch {
	case !c.Open:
		return nil
	case p.app.Doc.ReadOnly:
		return el("div.editor", el("div.code", focusable, role("group"), labelled("YAML"), coloured(c)))
	}
	tabs := el("div.tabs", quiet("Form", func() { c.ShowYAML = false }, pressed(!c.ShowYAML)), quiet("YAML", func() { c.ShowYAML = true }, pressed(c.ShowYAML)))
	if c.Form == nil && !c.ShowYAML {
		return el("div.editor", tabs, note("The form comes back when this is valid YAML."), p.textEditor(c, "YAML", ui.On("focusin", func(*ui.Event) { c.ShowYAML = true })))
	}
	if c.ShowYAML {
		return el("div.editor", tabs, p.textEditor(c, "YAML"))
	}
	if c.Kind == notebooks.Study {
		return el("div.editor", tabs, p.settingsOf(c).study())
	}
	return el("div.editor", tabs, p.settingsOf(c).build())
}

// textEditor is a transparent textarea over the same text in colour, which also gives it its height.
func (p *Page) textEditor(c *state.Cell, label string, more ...ui.Part) *ui.Node {
	return el("div.code", ui.Group(more), el("div.stack", coloured(c, decor),
		el("textarea", attr("id", c.FocusID()), labelled(label), attr("spellcheck", strconv.FormatBool(c.Kind == notebooks.Prose)),
			attr("autocapitalize", "off"), attr(ui.Value, c.Source), ui.On("input", func(e *ui.Event) { p.app.Type(c, e.Value) }))))
}

func coloured(c *state.Cell, more ...ui.Part) *ui.Node {
	type version struct {
		source string
		fault  int
	}
	v := version{source: c.Source}
	if c.Check.Problem != nil {
		v.fault = c.Check.Problem.Line
	}
	return el("div.colours", ui.Group(more), &ui.Lazy{Version: v, Build: func() *ui.Node {
		if c.Kind == notebooks.Prose || len(v.source) > maxColoured {
			return el("div.plain", text(v.source+"\n"))
		}
		var lines ui.Group
		for i, pieces := range form.Colour(v.source) {
			line := el("div.line", ui.If(i+1 == v.fault, ui.Class("fault")))
			for _, piece := range pieces {
				line.Children = append(line.Children, el("span", ui.Class(piece.Class), text(piece.Text)))
			}
			lines = append(lines, line)
		}
		return el("div.numbered", lines)
	}})
}

// settings is the form of an experiment or a study. Each control reads its value from the cell's YAML and writes it back there.
type settings struct {
	page *Page
	app  *state.App
	cell *state.Cell
	// fault is the field that the cell's problem is about.
	fault form.Fault
}

func (p *Page) settingsOf(c *state.Cell) settings {
	s := settings{page: p, app: p.app, cell: c}
	if problem := c.Check.Problem; problem != nil {
		s.fault = c.Form.Locate(problem.Line, problem.Message)
	}
	return s
}

// marked is for the field at fault. The problem itself stays in view below the form.
func (s settings) marked() ui.Part {
	return ui.Group{ui.Class("fault"), attr("id", s.cell.FaultID()), attr("tabindex", "-1"), ui.If(s.app.Doc.IsTyping(s.cell), attr(ui.InView, ""))}
}

// faulty marks the field of a key, if it is at fault.
func (s settings) faulty(key string) ui.Part { return ui.If(s.fault.Key == key, s.marked()) }

func invalid(is bool) ui.Part { return ui.If(is, attr("aria-invalid", "true")) }

// writes returns a setter. It reads the form when it is called, as several edits may come between two builds.
func (s settings) writes(set func(f *form.Form, key, value string) string, key string) func(string) {
	return func(value string) {
		if s.cell.Form != nil {
			s.app.TypeField(s.cell, key, set(s.cell.Form, key, value))
		}
	}
}

func (s settings) value(label, key, placeholder string, more ...ui.Part) *ui.Node {
	return field(label, input(s.cell.Form.Text(key), placeholder, s.writes((*form.Form).SetValue, key), attr("name", key), invalid(s.fault.Key == key), ui.Group(more)), s.faulty(key))
}

func (s settings) prose(label, key string, rows int, more ...ui.Part) *ui.Node {
	set := s.writes((*form.Form).SetText, key)
	return field(label, el("textarea", attr("name", key), attr("rows", strconv.Itoa(rows)), attr(ui.Value, s.cell.Form.Text(key)),
		ui.On("input", func(e *ui.Event) { set(e.Value) }), ui.Group(more)), ui.Class(key), s.faulty(key))
}

func (s settings) flag(label, key string) *ui.Node {
	return checkbox(label, s.cell.Form.Is(key), func(on bool) { s.app.Edit(s.cell, s.cell.Form.SetValue(key, map[bool]string{true: "true"}[on])) })
}

// foldedKeys are those of the fields that are folded away.
var foldedKeys = []string{"sweep", "temperature", "top_p", "top_k", "seed", "thinking_budget", "answer"}

func (s settings) build() *ui.Node {
	return el("div.form",
		el("div.input", s.input(), note("%s %s", cacheWords, budgetWords)),
		el("div.options",
			s.model(),
			el("div.fields", s.value("Budget", "budget", "128, 25%"), s.value("Max tokens", "max_tokens", strconv.Itoa(experiment.DefaultMaxTokens))),
			s.policies("Policies, one a lane"),
			el("details", ui.If(slices.Contains(foldedKeys, s.fault.Key), attr(ui.Opened, "")), el("summary", el("span", text("Sweep, sampling and analysis"))),
				el("div.fields",
					s.list("Sweep budgets", "sweep", "10%, 25%, 50%"),
					s.value("Temperature", "temperature", "0"), s.value("Top p", "top_p", "1"), s.value("Top k", "top_k", "all"), s.value("Seed", "seed", "0"),
					s.value("Thinking budget", "thinking_budget", "none"), s.value("Right answer", "answer", "not judged"),
					field("Cache", choice(s.cell.Form.Text("cache"), "f16", []string{"f32"}, s.writes((*form.Form).SetValue, "cache")))),
				el("div.flags", s.flag("Compare with the full cache (shadow)", "shadow"), s.flag("Recurrence analysis", "recurrence"),
					s.flag("Skip the chat template", "raw"), s.flag("Go on past the end of text", "ignore_eos")))))
}

func (s settings) input() ui.Part {
	f, first := s.cell.Form, attr("id", s.cell.FocusID())
	toChat := el("div.actions", quiet("Make it a chat", func() { s.app.Edit(s.cell, s.cell.Form.AsChat(form.Messages)) }), s.pasteButton())
	switch {
	case f.Has("tokens"):
		return notice("", "The input is given as tokens.", button("Edit it as YAML", func() { s.cell.ShowYAML = true }, first))
	case isChat(f):
		return s.chat()
	case f.Has("context") || f.Has("question"):
		return ui.Group{s.prose("Context", "context", 5, first), s.prose("Question, which comes after eviction", "question", 1), toChat}
	case f.Has(form.Turns):
		return ui.Group{s.prose("Prompt", "prompt", 3, first), el("fieldset.chat", el("legend", text("Later turns")), el("ul", s.messages(form.Turns)))}
	}
	return ui.Group{s.prose("Prompt", "prompt", 7, first), toChat}
}

func (s settings) card(name string) (experiment.Card, bool) {
	i := slices.IndexFunc(s.app.Cards, func(c experiment.Card) bool { return strings.EqualFold(c.Name, name) })
	if i < 0 {
		return experiment.Card{}, false
	}
	return s.app.Cards[i], true
}

func (s settings) policies(legend string) *ui.Node {
	c := s.cell
	var names []string
	for _, card := range s.app.Cards {
		names = append(names, card.Name)
	}
	var rows ui.Group
	policies := c.Form.Policies()
	for i, policy := range policies {
		rename := func(name string) {
			if card, ok := s.card(name); ok {
				s.app.Edit(c, c.Form.SetPolicy(i, card))
			}
		}
		rows = append(rows, el("li", ui.If(s.fault == form.Fault{Key: "policies", Policy: i}, s.marked()), choice(policy.Name(), "", names, rename, labelled("Policy "+strconv.Itoa(i+1))), s.policyOptions(i, policy),
			quiet("Remove", func() {
				if i < len(c.Form.Policies()) {
					s.app.Edit(c, c.Form.RemovePolicy(i))
				}
			}, labelled("Remove "+policy.Name()))))
	}
	unused := slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		return slices.ContainsFunc(policies, func(p form.Policy) bool { return p.Name() == name })
	})
	return el("fieldset.policies", el("legend", text(legend)), el("ul", rows),
		quiet("+ Policy", func() { s.app.Edit(c, c.Form.AddPolicies(experiment.Policy{Name: cmp.Or(append(unused, "full")...)})) }, repeatable))
}

// filesOption holds the content of the files that a policy names, which nobody edits by hand.
const filesOption = "files"

// policyOptions builds a policy's form from its card. A formula or a chain has no card of
// its own, and gets the options that most policies share.
func (s settings) policyOptions(i int, policy form.Policy) *ui.Node {
	card, known := s.card(policy.Name())
	if !known {
		card, _ = s.card("h2o")
		card = experiment.Card{Options: slices.DeleteFunc(slices.Clone(card.Options), func(o experiment.Option) bool { return !o.Common })}
	}
	options := slices.DeleteFunc(slices.Clone(card.Options), func(o experiment.Option) bool { return o.Name == filesOption })
	var given []string
	for _, key := range policy.Keys() {
		if key == filesOption {
			continue
		}
		given = append(given, key+" "+policy.Option(key))
		if !slices.ContainsFunc(options, func(o experiment.Option) bool { return strings.EqualFold(o.Name, key) }) {
			options = append(options, experiment.Option{Name: key})
		}
	}
	type version struct {
		source string
		cards  int
		fault  form.Fault
	}
	atFault := s.fault.Policy == i && s.fault.Option != ""
	faultIsCommon := atFault && slices.ContainsFunc(options, func(o experiment.Option) bool { return o.Common && o.Name == s.fault.Option })
	return el("details", ui.If(atFault, attr(ui.Opened, "")), el("summary", el("span", text(cmp.Or(strings.Join(given, ", "), card.Idea, "Options")))),
		el("div", &ui.Lazy{Version: version{s.cell.Source, len(s.app.Cards), s.fault}, Build: func() *ui.Node {
			common := map[bool]ui.Group{}
			for _, o := range options {
				common[o.Common] = append(common[o.Common], s.option(i, policy, o))
			}
			return el("div.card", el("p.note", text(card.Idea), ui.If(card.Fails != "", text(" Where it fails: "+card.Fails))),
				ui.If(len(common[false]) > 0, el("div.fields", common[false])),
				ui.If(len(common[true]) > 0, el("details", ui.If(faultIsCommon, attr(ui.Opened, "")),
					el("summary", el("span", text("Options that policies share"))), el("div.fields", common[true]))))
		}}))
}

func (s settings) option(i int, policy form.Policy, o experiment.Option) *ui.Node {
	set := s.writes(func(f *form.Form, _, value string) string { return f.SetOption(i, o.Name, value) }, strconv.Itoa(i)+" "+o.Name)
	atFault := s.fault == form.Fault{Key: "policies", Policy: i, Option: o.Name}
	if o.Type == "bool" {
		o.Choices = []string{"true", "false"}
	}
	control := input(policy.Option(o.Name), o.Default, set, attr("name", o.Name), invalid(atFault))
	if len(o.Choices) > 0 {
		control = choice(policy.Option(o.Name), strings.TrimSuffix("default: "+o.Default, ": "), o.Choices, set, attr("name", o.Name))
	}
	return el("label.field", ui.Key(o.Name), ui.If(atFault, s.marked()), el("span", text(o.Name)), control, el("small", text(o.Help)))
}
