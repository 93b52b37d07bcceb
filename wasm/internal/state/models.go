package state

import (
	"slices"

	"kvlab/engine/experiment"
	"kvlab/server/protocol"
	"kvlab/wasm/internal/api"
	"kvlab/wasm/internal/form"
)

// suggestedModels are on offer where any hub id is allowed.
var suggestedModels = []string{experiment.DefaultModel, "HuggingFaceTB/SmolLM3-3B"}

// ModelChoice is a row of the model picker. Facts and Problem are nil until the server has answered.
type ModelChoice struct {
	protocol.Model
	Facts   *protocol.ModelFacts
	Problem *protocol.Problem
}

// PickModel opens the model picker for a cell.
func (a *App) PickModel(c *Cell) {
	a.Open(DialogModels)
	a.Models = nil
	api.JSON(a.Client, api.To(protocol.RouteModelChoices), func(models []protocol.Model, problem *protocol.Problem) {
		if a.fail(problem) {
			return
		}
		for _, model := range models {
			a.offer(model)
		}
		if c.Form != nil {
			a.OfferModel(c.Form.Text("model"))
		}
		if a.Info.AnyHubModel {
			for _, name := range suggestedModels {
				a.OfferModel(name)
			}
		}
	})
}

// OfferModel adds a row to the picker for a model that the server did not list.
func (a *App) OfferModel(name string) { a.offer(protocol.Model{Name: name, Download: true}) }

func (a *App) offer(model protocol.Model) {
	if model.Name == "" || slices.ContainsFunc(a.Models, func(m *ModelChoice) bool { return m.Name == model.Name }) {
		return
	}
	choice := &ModelChoice{Model: model}
	a.Models = append(a.Models, choice)
	api.JSON(a.Client, api.To(protocol.RouteModelFacts).Where("model", model.Name), func(facts protocol.ModelFacts, problem *protocol.Problem) {
		choice.Problem = problem
		if problem == nil {
			choice.Facts, choice.Download = &facts, facts.Download
		}
	})
}

// UseModel sets a cell's model and weights, and asks how long it would run on them.
func (a *App) UseModel(c *Cell, name, weights string) {
	a.Open("")
	if c.Form == nil {
		return
	}
	a.Edit(c, c.Form.Then(
		func(f *form.Form) string { return f.SetValue("model", name) },
		func(f *form.Form) string { return f.SetValue("weights", weights) }))
	if c.CanEstimate() {
		a.Estimate(c)
	}
}
