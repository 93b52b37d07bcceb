//go:build js && wasm

package dom

import (
	"syscall/js"
	"time"

	"kvlab/wasm/internal/ui"
)

// quietAfter is how long figures out of view wait once changes and requests have stopped.
const quietAfter = 200 * time.Millisecond

// Page keeps the document equal to what a view builds, and is the state's host.
type Page struct {
	build func() *ui.Node
	root  *element
	frame js.Func
	// requested is set while a frame is on its way.
	requested bool
	// quiet is set in a pass that builds all lazy subtrees, and behind if a pass skipped one.
	quiet, behind bool
	passes        int
	fetching      int
	afterPatch    []func()
	look          string
	darkQuery     js.Value
}

// NewPage returns a page that shows nothing until Show.
func NewPage() *Page { return &Page{} }

// Show replaces the content of the element "app" with the children of what build
// returns. The handlers of that root node listen on the whole window.
func (p *Page) Show(build func() *ui.Node) {
	app := document.Call("getElementById", "app")
	app.Call("replaceChildren")
	p.build, p.root = build, &element{js: app, node: &ui.Node{}}
	p.frame = js.FuncOf(func(js.Value, []js.Value) any {
		p.requested = false
		p.render()
		return nil
	})
	p.Changed()
}

// Changed asks for the page to be built again before the next frame.
func (p *Page) Changed() {
	if !p.requested && p.root != nil {
		p.requested = true
		window.Call("requestAnimationFrame", p.frame)
	}
}

func (p *Page) render() {
	p.passes++
	p.behind = false
	p.update(p.root, p.build())
	jobs := p.afterPatch
	p.afterPatch = nil
	for _, job := range jobs {
		job()
	}
	pass := p.passes
	if p.behind {
		timeout(quietAfter, func() {
			if pass == p.passes && p.fetching == 0 { // each answer brings another pass
				p.quiet = true
				p.render()
				p.quiet = false
			}
		})
	}
}

func (p *Page) watchView(e *element) {
	// The margin builds a figure just before it scrolls into view. At the top, the bars that stick there are the margin.
	p.observe(e, "IntersectionObserver", map[string]any{"rootMargin": "0px 0px 80px"}, func(entry js.Value) {
		e.inView = entry.Get("isIntersecting").Bool()
		if e.inView {
			p.Changed()
		}
	})
}

// observe passes the newest entry of an observer of the given class to do.
func (p *Page) observe(e *element, class string, options map[string]any, do func(entry js.Value)) {
	callback := js.FuncOf(func(_ js.Value, args []js.Value) any {
		do(args[0].Index(args[0].Length() - 1))
		return nil
	})
	observer := window.Get(class).New(callback, options)
	observer.Call("observe", e.js)
	e.releases = append(e.releases, func() {
		observer.Call("disconnect")
		callback.Release()
	})
}

// Focus moves the focus to the element with the given id, once the page shows it.
func (p *Page) Focus(id string) {
	p.afterPatch = append(p.afterPatch, func() {
		if target := document.Call("getElementById", id); target.Truthy() {
			target.Call("focus", map[string]any{"preventScroll": true})
			target.Call("scrollIntoView", map[string]any{"block": "nearest"})
		}
	})
	p.Changed()
}

// Reveal scrolls just far enough to show an element, unless the user has scrolled away from its top.
func (p *Page) Reveal(id string) {
	p.afterPatch = append(p.afterPatch, func() {
		target := document.Call("getElementById", id)
		if !target.Truthy() {
			return
		}
		if top := target.Call("closest", "section").Call("getBoundingClientRect").Get("top").Int(); top > 0 && top < window.Get("innerHeight").Int() {
			target.Call("scrollIntoView", map[string]any{"block": "nearest"})
		}
	})
}

func timeout(d time.Duration, do func()) {
	var callback js.Func
	callback = js.FuncOf(func(js.Value, []js.Value) any {
		callback.Release()
		do()
		return nil
	})
	window.Call("setTimeout", callback, d.Milliseconds())
}

// await calls one of the two functions when the promise settles.
func await(promise js.Value, done func(js.Value), failed func(js.Value)) {
	var callbacks [2]js.Func
	for i, do := range []func(js.Value){done, failed} {
		callbacks[i] = js.FuncOf(func(_ js.Value, args []js.Value) any {
			callbacks[0].Release()
			callbacks[1].Release()
			do(args[0])
			return nil
		})
	}
	promise.Call("then", callbacks[0], callbacks[1])
}

func toJS(data []byte) js.Value {
	array := window.Get("Uint8Array").New(len(data))
	js.CopyBytesToJS(array, data)
	return array
}

func fromJS(buffer js.Value) []byte {
	array := window.Get("Uint8Array").New(buffer)
	data := make([]byte, array.Length())
	js.CopyBytesToGo(data, array)
	return data
}
