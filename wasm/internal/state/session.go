package state

import (
	"kvlab/server/protocol"
	"kvlab/wasm/internal/api"
)

// signIn is what the token's dialog has interrupted.
type signIn struct {
	dialog Dialog
	// action may be nil. Requests that were refused are kept by the client.
	action func()
}

// AskToken opens the token's dialog in place of whichever is open.
func (a *App) AskToken() {
	if a.Dialog != DialogToken {
		a.interrupted.dialog = a.Dialog
		a.Open(DialogToken)
	}
}

// CanRun reports whether the page may ask the server for work.
func (a *App) CanRun() bool { return !a.Offline && a.Info.Authorized }

// whenSignedIn does an action that needs the token, after asking for that if need be.
func (a *App) whenSignedIn(action func()) {
	if a.CanRun() {
		action()
		return
	}
	a.AskToken()
	a.interrupted.action = action
}

// SignIn trades the server's token for a session, and goes on with what was interrupted.
func (a *App) SignIn(token string) {
	a.Client.Bytes(api.To(protocol.RouteSession).With(protocol.Session{Token: token}), func(_ []byte, problem *protocol.Problem) {
		a.DialogProblem = problem
		if problem != nil {
			return
		}
		resume := a.interrupted
		a.Dialog, a.interrupted = resume.dialog, signIn{}
		a.Client.Unlock()
		a.Connect()
		if resume.action != nil {
			resume.action()
		}
	})
}

// SignOut saves the notebook, ends the session and loads the page afresh.
func (a *App) SignOut() {
	a.leave(func() {
		a.Client.Bytes(api.To(protocol.RouteSignOut), func(_ []byte, problem *protocol.Problem) {
			if !a.fail(problem) {
				a.host.Go(a.host.Root())
			}
		})
	})
}
