//go:build js && wasm

package dom

import (
	"slices"
	"strings"
	"syscall/js"

	"kvlab/notebooks"
	"kvlab/server/protocol"
	"kvlab/wasm/internal/ui"
)

func (p *Page) listen(e *element, name string) {
	switch name {
	case ui.Resize:
		p.observe(e, "ResizeObserver", nil, func(entry js.Value) {
			p.dispatch(e, name, &ui.Event{Width: entry.Get("contentRect").Get("width").Int()})
		})
	case ui.Upload:
		e.on(e.js, "change", func(js.Value) { p.upload(e) })
	default:
		target := e.js
		if e == p.root {
			target = window
		}
		e.on(target, name, func(raw js.Value) {
			if event := e.read(name, raw); event != nil && p.dispatch(e, name, event) {
				raw.Call("preventDefault")
				raw.Call("stopPropagation")
			}
		})
	}
	if name == "input" {
		// What was typed may differ from how the state spells it, which shows once the focus leaves.
		e.on(e.js, "blur", func(js.Value) { p.Changed() })
	}
}

func (e *element) on(target js.Value, name string, do func(js.Value)) {
	callback := js.FuncOf(func(_ js.Value, args []js.Value) any {
		do(args[0])
		return nil
	})
	target.Call("addEventListener", name, callback)
	e.releases = append(e.releases, func() {
		target.Call("removeEventListener", name, callback)
		callback.Release()
	})
}

func (p *Page) dispatch(e *element, name string, event *ui.Event) (handled bool) {
	for _, h := range e.node.Handlers {
		if h.Event == name {
			h.Do(event)
		}
	}
	p.Changed()
	return event.Handled
}

// read returns nil for an event that only echoes what the page itself did.
func (e *element) read(name string, raw js.Value) *ui.Event {
	event, target := &ui.Event{}, raw.Get("target")
	switch {
	case name == "input" || name == "change":
		e.value = target.Get("value").String()
		event.Value, event.Checked = e.value, target.Get("checked").Truthy()
	case name == "scroll":
		event.ScrollTop = e.js.Get("scrollTop").Int()
		if event.ScrollTop == e.scrollTop {
			return nil
		}
		e.scrollTop = event.ScrollTop
	case name == "keydown":
		// Autofill sends a keydown without a key.
		if raw.Get("isComposing").Truthy() || !raw.Get("key").Truthy() {
			return nil
		}
		event.Key, event.Shift, event.Alt = raw.Get("key").String(), raw.Get("shiftKey").Bool(), raw.Get("altKey").Bool()
		event.Mod = raw.Get("ctrlKey").Bool() || raw.Get("metaKey").Bool()
		event.Typing = takesText(target) || matches(target, "select")
		event.Pressing = matches(target, "button, a, summary, [type=checkbox]")
	case name == "click":
		// By a double click's second half, the button may have become Cancel, or the next row's.
		if raw.Get("detail").Int() > 1 && matches(e.js, "button:not(["+ui.Repeatable+"])") {
			return nil
		}
		if item := target.Call("closest", "[data-item]"); item.Truthy() {
			event.Item = item.Call("getAttribute", "data-item").String()
		}
	case strings.HasPrefix(name, "pointer"):
		if name == "pointerdown" && raw.Get("button").Int() != 0 {
			return nil
		}
		box := e.js.Call("getBoundingClientRect")
		event.X = (raw.Get("clientX").Float() - box.Get("left").Float()) / max(box.Get("width").Float(), 1)
		event.Y = (raw.Get("clientY").Float() - box.Get("top").Float()) / max(box.Get("height").Float(), 1)
	}
	return event
}

func matches(target js.Value, selector string) bool {
	return target.Get("matches").Truthy() && target.Call("matches", selector).Bool()
}

func takesText(target js.Value) bool {
	kind := target.Get("type")
	return kind.Truthy() && slices.Contains([]string{"textarea", "text", "number", "password"}, kind.String())
}

func (p *Page) upload(e *element) {
	file := e.js.Get("files").Index(0)
	if !file.Truthy() {
		return
	}
	// One byte past the limit is enough for the file to be refused.
	await(file.Call("slice", 0, max(notebooks.MaxBytes, protocol.MaxUploadBytes)+1).Call("arrayBuffer"), func(buffer js.Value) {
		e.js.Set("value", "")
		p.dispatch(e, ui.Upload, &ui.Event{Name: file.Get("name").String(), Value: string(fromJS(buffer))})
	}, func(js.Value) { p.dispatch(e, ui.Upload, &ui.Event{}) })
}
