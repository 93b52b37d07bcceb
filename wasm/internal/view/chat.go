package view

import (
	"slices"
	"strconv"
	"strings"

	"kvlab/wasm/internal/form"
	"kvlab/wasm/internal/ui"
)

var chatRoles = []string{"system", "user", "assistant", "tool"}

// chat edits the messages or the turns of an experiment. With both, the messages open the conversation.
func (s settings) chat() ui.Part {
	c, f := s.cell, s.cell.Form
	key := form.Messages
	if f.Has(form.Turns) {
		key = form.Turns
	}
	chat, next := f.Chat(key), "user"
	if len(chat) > 0 && chat[len(chat)-1].Role == "user" && key == form.Messages {
		next = "assistant"
	}
	add := func() {
		s.app.Edit(c, c.Form.AddMessage(key, next))
		s.app.Focus(s.messageID(key, len(chat)))
	}
	byTurns := func(on bool) {
		s.app.Edit(c, c.Form.AsChat(map[bool]string{false: form.Messages, true: form.Turns}[on]))
	}
	return el("fieldset.chat", s.faulty(key), el("legend", attr("id", c.FocusID()), attr("tabindex", "-1"), text("Chat")),
		el("ul", s.messages(form.Messages), s.messages(form.Turns)),
		el("div.actions", quiet("+ Message", add, repeatable), s.pasteButton()),
		el("div.flags", checkbox("Reply to each user turn, on one cache", key == form.Turns, byTurns),
			ui.If(key == form.Turns, s.flag("Also answer in place of logged replies", "answer_turns"))))
}

func (s settings) messageID(key string, i int) string { return s.cell.ID + "-" + key + strconv.Itoa(i) }

func (s settings) messages(key string) (rows ui.Group) {
	c := s.cell
	for i, m := range c.Form.Chat(key) {
		id, name := s.messageID(key, i), "message "+strconv.Itoa(i+1)
		setContent := s.writes(func(f *form.Form, _, value string) string { return f.SetMessage(key, i, "content", value) }, id)
		rows = append(rows, el("li", ui.Key(id),
			choice(m.Role, "", chatRoles, func(role string) { s.app.Edit(c, c.Form.SetMessage(key, i, "role", role)) }, labelled("Role of "+name)),
			el("div", el("textarea", attr("id", id), attr("rows", "1"), labelled("Text of "+name), attr(ui.Value, m.Content),
				ui.On("input", func(e *ui.Event) { setContent(e.Value) })),
				ui.If(len(m.Other) > 0, note("It also has %s, which the YAML shows.", strings.Join(m.Other, ", ")))),
			quiet("Remove", func() { s.app.Edit(c, c.Form.RemoveMessage(key, i)) }, labelled("Remove "+name))))
	}
	return rows
}

func (s settings) pasteButton() *ui.Node {
	return quiet("Paste a chat…", func() { s.page.pasteInto(s.cell) })
}

func (p *Page) pasteForm() ui.Part {
	return el("form.paste",
		ui.On("submit", func(e *ui.Event) {
			e.Handled = true
			p.app.PasteChat(p.editing, p.entry)
		}),
		field("A list of messages, or an exported request, in JSON or YAML",
			el("textarea", attr("rows", "10"), attr("autofocus", ""), attr("required", ""), attr("spellcheck", "false"), attr(ui.Value, p.entry),
				attr("placeholder", `[{"role": "user", "content": "Hello"}]`), ui.On("input", func(e *ui.Event) { p.entry = e.Value }))),
		note("It replaces the cell's input, and Undo brings that back. A request's tools, stop strings and sampling settings come along."),
		el("div.actions", el("button.button.primary", text("Use this chat"))))
}

func isChat(f *form.Form) bool {
	return !f.Has("prompt") && slices.ContainsFunc([]string{form.Messages, form.Turns}, f.Has)
}
