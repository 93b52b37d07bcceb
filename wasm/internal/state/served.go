package state

import (
	"time"

	"kvlab/server/protocol"
	"kvlab/wasm/internal/api"
)

// servedInterval is how often the state of the served names is read again.
const servedInterval = 10 * time.Second

// watchServed keeps Served current, on a server that serves names.
func (a *App) watchServed() {
	if a.watchingServed || !a.Info.Serves {
		return
	}
	a.watchingServed = true
	if !a.Client.Locked {
		a.readServed()
	}
	a.host.After(servedInterval, func() {
		a.watchingServed = false
		a.watchServed()
	})
}

func (a *App) readServed() {
	api.JSON(a.Client, api.To(protocol.RouteServed), func(list []protocol.Served, problem *protocol.Problem) {
		if problem == nil {
			a.Served = list
		}
		if a.Dialog == DialogServed {
			a.DialogProblem = problem
		}
	})
}

// ServedURL is the base address that clients of OpenAI's routes are given.
func (a *App) ServedURL() string { return a.host.Root() + "v1" }

// ClearFallback lets a served name run its policy again.
func (a *App) ClearFallback(name string) {
	a.Client.Bytes(api.To(protocol.RouteClearFallback, name), func(_ []byte, problem *protocol.Problem) {
		if !a.fail(problem) {
			a.readServed()
		}
	})
}
