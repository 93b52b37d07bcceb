//go:build js && wasm

// Package dom is the front end's only contact with the browser: it makes the document
// match a ui tree, and gives the state its network, storage and timers.
package dom

import (
	"slices"
	"strconv"
	"syscall/js"

	"kvlab/wasm/internal/ui"
)

var (
	window   = js.Global()
	document = window.Get("document")
)

// words holds the tags, classes and names of attributes. Each string that goes to JavaScript
// costs a decoding and a finalizer, and these are few and go again and again.
var words = map[string]js.Value{}

func word(s string) js.Value {
	v, ok := words[s]
	if !ok {
		v = js.ValueOf(s)
		words[s] = v
	}
	return v
}

// element is a node that is in the document.
type element struct {
	js       js.Value
	node     *ui.Node
	children []*element
	// text is the content of an element that has only text, and then no children.
	text string
	// releases undo listeners and observers when the element leaves.
	releases  []func()
	listening []string
	// value and scrollTop are what the live element is known to have.
	value     string
	scrollTop int
	// version is that of the lazy subtree, picture or plot that was last drawn.
	version any
	inView  bool
	chart   js.Value
	tip     js.Func
}

func (p *Page) create(n *ui.Node) *element {
	if n.Tag == "" {
		return &element{js: document.Call("createTextNode", n.Text), node: n}
	}
	e := &element{js: document.Call("createElement", word(n.Tag)), node: &ui.Node{Tag: n.Tag}}
	if n.Lazy != nil && n.Lazy.Version == nil {
		p.watchView(e)
	}
	p.update(e, n)
	return e
}

func (p *Page) update(e *element, n *ui.Node) {
	old := e.node
	e.node = n
	if n.Tag == "" {
		if n.Text != old.Text {
			e.js.Set("data", n.Text)
		}
		return
	}
	if n.Class != old.Class {
		e.js.Set("className", word(n.Class))
	}
	// Children come first, as a select can only take the value of an option that it has.
	switch {
	case n.Picture != nil:
		e.paint(n.Picture)
	case n.Plot != nil:
		p.afterPatch = append(p.afterPatch, func() { p.plot(e) })
	case n.Lazy == nil || p.due(e):
		p.updateChildren(e, n.Content())
	}
	p.updateAttributes(e, old.Attrs)
	for _, h := range n.Handlers {
		if !slices.Contains(e.listening, h.Event) {
			e.listening = append(e.listening, h.Event)
			p.listen(e, h.Event)
		}
	}
}

// due reports whether a lazy subtree must be built in this pass.
func (p *Page) due(e *element) bool {
	version := e.node.Lazy.Version
	if version == nil {
		p.behind = p.behind || !e.inView && !p.quiet
		return e.inView || p.quiet
	}
	changed := version != e.version
	e.version = version
	return changed
}

func (p *Page) updateAttributes(e *element, old []ui.Attribute) {
	for _, a := range old {
		if slices.ContainsFunc(e.node.Attrs, func(b ui.Attribute) bool { return a.Name == b.Name }) {
			continue
		}
		if a.Name == ui.Checked {
			e.js.Set("checked", false)
		} else if a.Name[0] != '.' {
			e.js.Call("removeAttribute", a.Name)
		}
	}
	for _, a := range e.node.Attrs {
		switch {
		case a.Name == ui.Value:
			e.setValue(a.Value)
		case a.Name == ui.ScrollTop:
			p.scroll(e, a.Value)
		case slices.Contains(old, a):
		case a.Name == ui.Checked:
			e.js.Set("checked", true)
		case a.Name == ui.Opened:
			e.js.Set("open", true)
		case a.Name == ui.InView:
			p.afterPatch = append(p.afterPatch, func() { e.js.Call("scrollIntoView", map[string]any{"block": "nearest", "behavior": "instant"}) })
		case a.Name == ui.Modal:
			p.afterPatch = append(p.afterPatch, func() { e.js.Call("showModal") })
			e.releases = append(e.releases, func() { e.js.Call("close") })
		default:
			e.js.Call("setAttribute", word(a.Name), a.Value)
		}
	}
}

func (e *element) setValue(value string) {
	if value == e.value || takesText(e.js) && document.Get("activeElement").Equal(e.js) {
		return
	}
	e.value = value
	e.js.Set("value", value)
}

// scroll waits for the end of the patch, since setting the offset forces a layout.
func (p *Page) scroll(e *element, value string) {
	if top, _ := strconv.Atoi(value); top != e.scrollTop {
		e.scrollTop = top
		p.afterPatch = append(p.afterPatch, func() { e.js.Set("scrollTop", top) })
	}
}

func (p *Page) updateChildren(parent *element, nodes []*ui.Node) {
	old, text := parent.children, ""
	if len(old) == 0 && len(nodes) == 1 && nodes[0].Tag == "" {
		text, nodes = nodes[0].Text, nil
	}
	if text != parent.text {
		parent.text = text
		parent.js.Set("textContent", text)
	}
	if slices.EqualFunc(old, nodes, func(e *element, n *ui.Node) bool { return ui.Alike(e.node, n) }) {
		for i, e := range old {
			p.update(e, nodes[i])
		}
		return
	}
	matches := ui.Match(nodesOf(old), nodes)
	used := make([]bool, len(old))
	for _, from := range matches {
		if from >= 0 {
			used[from] = true
		}
	}
	for i, e := range old {
		if !used[i] {
			e.release()
			e.js.Call("remove")
		}
	}
	parent.children = make([]*element, len(nodes))
	next := 0 // the first old child that is still in its old place
	for i, from := range matches {
		for next < len(old) && !used[next] {
			next++
		}
		if from < 0 {
			parent.children[i] = p.create(nodes[i])
		} else {
			parent.children[i], used[from] = old[from], false
			p.update(old[from], nodes[i])
		}
		if next == len(old) {
			parent.js.Call("append", parent.children[i].js)
		} else if from != next {
			old[next].js.Call("before", parent.children[i].js)
		}
	}
}

func nodesOf(elements []*element) []*ui.Node {
	nodes := make([]*ui.Node, len(elements))
	for i, e := range elements {
		nodes[i] = e.node
	}
	return nodes
}

func (e *element) release() {
	for _, release := range e.releases {
		release()
	}
	e.releases = nil
	for _, child := range e.children {
		child.release()
	}
}
