// Package state holds all that the page knows, and every action that changes it. It has no
// notion of how things look, and reaches the browser only through a Host, so tests run it natively.
package state

import (
	"slices"
	"time"

	"kvlab/engine/experiment"
	"kvlab/internal/recording"
	"kvlab/notebooks"
	"kvlab/server/protocol"
	"kvlab/wasm/internal/api"
	"kvlab/wasm/internal/look"
)

// Host is the browser. It builds the page again after each callback.
type Host interface {
	api.Transport
	// Root is the server's address, and Address the page's path below it and its fragment.
	Root() string
	Address() (path, fragment string)
	SetFragment(fragment string, push bool)
	Go(url string)
	SetLook(title, theme string)
	PrefersDark() bool
	// Bundle is the data of an exported page, or nil.
	Bundle() []byte
	Recall(key string) string
	Remember(key, value string)
	Download(name string, data []byte)
	Copy(text string, done func(ok bool))
	Focus(id string)
}

// Dialog names what is open above the page.
type Dialog string

// The dialogs. The empty one is none.
const (
	DialogNotebooks Dialog = "notebooks"
	DialogRename    Dialog = "rename"
	DialogDelete    Dialog = "delete"
	DialogShare     Dialog = "share"
	DialogLinks     Dialog = "links"
	DialogPaste     Dialog = "paste"
	DialogModels    Dialog = "models"
	DialogUploads   Dialog = "uploads"
	DialogServed    Dialog = "served"
	DialogCommands  Dialog = "commands"
	DialogHelp      Dialog = "help"
	DialogToken     Dialog = "token"
)

const noticeTime = 6 * time.Second

// App is the whole page.
type App struct {
	Client *api.Client
	Info   protocol.Info
	Cards  []experiment.Card
	// Offline is set in an exported page.
	Offline bool
	// Doc is nil while it loads, or if Problem says why it cannot be shown.
	Doc     *Doc
	Problem *protocol.Problem

	Dialog Dialog
	// DialogProblem is why the dialog's last action failed.
	DialogProblem *protocol.Problem
	Notebooks     []protocol.Notebook
	Links         []protocol.Link
	Served        []protocol.Served
	Uploads       []protocol.Upload
	Models        []*ModelChoice
	Sharing       Sharing
	Notice        *Notice

	host   Host
	source api.Source
	theme  string
	// fragment is what the address has, or will have once syncing ends.
	fragment string
	syncing  bool
	// visits counts the documents asked for, so that a late answer cannot replace a newer one.
	visits      int
	cells       int
	underWay    map[string]bool
	interrupted signIn
	// watchingServed is set while the next reading of Served is due.
	watchingServed bool
}

// Notice is a short message that goes away.
type Notice struct {
	Text string
	// Undo, if set, takes back what it reports.
	Undo func()
}

// New starts loading what the page's address names.
func New(host Host) *App {
	a := &App{host: host, Client: &api.Client{Transport: host}, theme: host.Recall("theme"), underWay: map[string]bool{}}
	a.Client.OnLocked = a.AskToken
	if data := host.Bundle(); data != nil {
		a.Offline = true
		bundle, err := recording.ReadBundle(data)
		a.Problem = api.Damaged(err)
		if err == nil {
			a.source = api.Bundle{Bundle: bundle, Transport: host}
			a.showLink(bundle.Link)
		}
		return a
	}
	a.source = a.Client
	if query := a.query(); query.Has("token") {
		token := query.Get("token")
		query.Del("token")
		host.SetFragment(query.Encode(), false)
		a.Client.Bytes(api.To(protocol.RouteSession).With(protocol.Session{Token: token}), func(_ []byte, problem *protocol.Problem) {
			a.DialogProblem = problem
			a.Connect()
		})
	} else {
		a.Connect()
	}
	return a
}

// Connect asks the server about itself, and then opens what the address names.
func (a *App) Connect() {
	a.Problem = nil
	api.JSON(a.Client, api.To(protocol.RouteInfo), func(info protocol.Info, problem *protocol.Problem) {
		a.Info, a.Problem = info, problem
		if problem == nil {
			a.watchServed()
			a.Route()
		}
	})
	if !a.OnLink() { // a link has no form
		api.JSON(a.Client, api.To(protocol.RoutePolicies), func(cards []experiment.Card, _ *protocol.Problem) { a.Cards = cards })
	}
}

// begin marks the start of a request that a second click must not send again. If one of
// that name is under way, first is false. Else done must be called when it ends.
func (a *App) begin(name string) (done func(), first bool) {
	if a.underWay[name] {
		return nil, false
	}
	a.underWay[name] = true
	return func() { delete(a.underWay, name) }, true
}

// Focus moves the focus to an element, once the page shows it.
func (a *App) Focus(id string) { a.host.Focus(id) }

// Open shows a dialog, or closes the open one.
func (a *App) Open(d Dialog) {
	a.Dialog, a.DialogProblem = d, nil
	switch d {
	case DialogNotebooks:
		api.JSON(a.Client, api.To(protocol.RouteNotebooks), func(list []protocol.Notebook, problem *protocol.Problem) {
			if i := slices.IndexFunc(list, func(n protocol.Notebook) bool { return n.Name == notebooks.Tour }); i > 0 {
				list = slices.Concat(list[i:i+1], list[:i], list[i+1:])
			}
			a.Notebooks, a.DialogProblem = list, problem
		})
	case DialogUploads:
		a.readUploads()
	case DialogServed:
		a.readServed()
	case DialogLinks, DialogShare:
		a.readLinks()
	}
}

// Theme returns the chosen theme, or else the system's.
func (a *App) Theme() *look.Theme {
	if a.theme == look.Dark.Name || a.theme != look.Light.Name && a.host.PrefersDark() {
		return look.Dark
	}
	return look.Light
}

// ToggleTheme switches between light and dark, and remembers the choice.
func (a *App) ToggleTheme() {
	a.theme = map[*look.Theme]string{look.Light: look.Dark.Name, look.Dark: look.Light.Name}[a.Theme()]
	a.host.Remember("theme", a.theme)
}

// Notify shows a message for a few seconds.
func (a *App) Notify(text string) *Notice {
	notice := &Notice{Text: text}
	a.Notice = notice
	a.host.After(noticeTime, func() {
		if a.Notice == notice {
			a.Notice = nil
		}
	})
	return notice
}

// Copy puts text on the clipboard and says so.
func (a *App) Copy(what, text string) {
	a.host.Copy(text, func(ok bool) {
		if ok {
			a.Notify("Copied the " + what + ".")
		} else {
			a.Notify("The browser refused to copy the " + what + ". Select it and copy it by hand.")
		}
	})
}

// fail reports a problem in the open dialog, or else as a notice. It returns whether there was one.
func (a *App) fail(problem *protocol.Problem) bool {
	if problem != nil && a.Dialog != "" {
		a.DialogProblem = problem
	} else if problem != nil {
		a.Notify(problem.Message)
	}
	return problem != nil
}
