//go:build js && wasm

package dom

import (
	"strings"
	"syscall/js"
	"time"
)

// Root returns the server's address, ending in a slash.
func (p *Page) Root() string {
	root := document.Get("documentElement").Get("dataset").Get("root").String()
	if root == "" {
		root = "./"
	}
	return window.Get("URL").New(root, window.Get("document").Get("baseURI")).Get("href").String()
}

// Address returns the page's path below the root, and its fragment without the "#".
func (p *Page) Address() (path, fragment string) {
	path, fragment, _ = strings.Cut(window.Get("location").Get("href").String(), "#")
	path, _, _ = strings.Cut(path, "?")
	return strings.TrimPrefix(path, p.Root()), fragment
}

// SetFragment changes the address without loading anything. With push, Back returns to the old one.
func (p *Page) SetFragment(fragment string, push bool) {
	method := "replaceState"
	if push {
		method = "pushState"
	}
	// In a frame, as in Jupyter, a bare fragment would be read against the outer page's address.
	address, _, _ := strings.Cut(window.Get("location").Get("href").String(), "#")
	window.Get("history").Call(method, nil, "", address+"#"+fragment)
}

// Go loads another page.
func (p *Page) Go(url string) { window.Get("location").Call("assign", url) }

// SetLook sets the tab's title and the theme.
func (p *Page) SetLook(title, theme string) {
	if look := title + theme; look != p.look {
		p.look = look
		document.Set("title", title)
		document.Get("documentElement").Call("setAttribute", "data-theme", theme)
	}
}

// PrefersDark reports the system's theme.
func (p *Page) PrefersDark() bool {
	if !p.darkQuery.Truthy() {
		p.darkQuery = window.Call("matchMedia", "(prefers-color-scheme: dark)")
		new(element).on(p.darkQuery, "change", func(js.Value) { p.Changed() })
	}
	return p.darkQuery.Get("matches").Bool()
}

// Bundle returns the data of an exported page, or nil.
func (p *Page) Bundle() []byte {
	if bundle := window.Get("kvlabBundle"); bundle.Truthy() {
		return fromJS(bundle.Get("buffer"))
	}
	return nil
}

// After calls do once, later.
func (p *Page) After(d time.Duration, do func()) {
	timeout(d, func() {
		do()
		p.Changed()
	})
}

// Fetch requests a path below the root. The status is 0 if no whole answer came.
func (p *Page) Fetch(method, path string, body []byte, done func(status int, body []byte)) {
	p.fetching++
	finish := func(status int, body []byte) {
		p.fetching--
		done(status, body)
		p.Changed()
	}
	failed := func(js.Value) { finish(0, nil) }
	options := map[string]any{"method": method}
	if body != nil {
		options["body"], options["headers"] = toJS(body), map[string]any{"Content-Type": "application/json"}
	}
	await(window.Call("fetch", p.Root()+path, options), func(response js.Value) {
		await(response.Call("arrayBuffer"), func(buffer js.Value) {
			finish(response.Get("status").Int(), fromJS(buffer))
		}, failed)
	}, failed)
}

// Dial opens a websocket, and returns the function that sends on it once it is open.
func (p *Page) Dial(path string, opened func(), received func([]byte), closed func()) (send func([]byte)) {
	socket := window.Get("WebSocket").New("ws" + strings.TrimPrefix(p.Root(), "http") + path)
	var listeners element
	on := func(name string, do func(js.Value)) {
		listeners.on(socket, name, func(event js.Value) {
			do(event)
			p.Changed()
		})
	}
	on("open", func(js.Value) { opened() })
	on("message", func(event js.Value) { received([]byte(event.Get("data").String())) })
	on("close", func(js.Value) {
		listeners.release()
		closed()
	})
	return func(data []byte) {
		if socket.Get("readyState").Equal(socket.Get("OPEN")) {
			socket.Call("send", string(data))
		}
	}
}

// Recall returns what Remember stored, or "".
func (p *Page) Recall(key string) (value string) {
	defer ignoreRefusal()
	if item := window.Get("Reflect").Call("get", window, "localStorage").Call("getItem", "kvlab."+key); item.Truthy() {
		return item.String()
	}
	return ""
}

// Remember keeps a value in this browser, if it allows that.
func (p *Page) Remember(key, value string) {
	defer ignoreRefusal()
	window.Get("Reflect").Call("get", window, "localStorage").Call("setItem", "kvlab."+key, value)
}

// ignoreRefusal absorbs the exception of a browser whose storage is blocked or full.
// Even reading the property may throw, which only a call, as through Reflect, reports.
func ignoreRefusal() {
	if r := recover(); r != nil {
		if _, thrown := r.(js.Error); !thrown {
			panic(r)
		}
	}
}

// Download offers data as a file.
func (p *Page) Download(name string, data []byte) {
	blob := window.Get("Blob").New([]any{toJS(data)}, map[string]any{"type": "application/octet-stream"})
	link := document.Call("createElement", "a")
	link.Set("href", window.Get("URL").Call("createObjectURL", blob))
	link.Set("download", name)
	link.Call("click")
	timeout(time.Minute, func() { window.Get("URL").Call("revokeObjectURL", link.Get("href")) })
}

// Copy puts text on the clipboard, which only a secure page may do.
func (p *Page) Copy(text string, done func(ok bool)) {
	finish := func(ok bool) func(js.Value) {
		return func(js.Value) {
			done(ok)
			p.Changed()
		}
	}
	if clipboard := window.Get("navigator").Get("clipboard"); clipboard.Truthy() {
		await(clipboard.Call("writeText", text), finish(true), finish(false))
	} else {
		done(false)
	}
}
