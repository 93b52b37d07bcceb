package state

import (
	"fmt"
	"strings"

	"kvlab/engine/experiment"
	"kvlab/server/protocol"
	"kvlab/wasm/internal/api"
	"kvlab/wasm/internal/look"
	"kvlab/wasm/internal/replay"
)

// PinAndRerun tests a diagnosis in a new cell below, so the user's own text stays as it is.
// The cell has the full cache, the lane, the lane with the span pinned, and a control.
func (a *App) PinAndRerun(c *Cell, lane int, span experiment.Span) {
	spec, err := pinTrial(*c.Run.Spec, lane, c.Run.Lanes[lane].Label, span)
	if err != nil {
		a.Notify(err.Error())
		return
	}
	done, first := a.begin("pin")
	if !first {
		return
	}
	d := a.Doc
	// Not every policy takes a pin, and not every budget has room for one.
	api.JSON(a.Client, api.To(protocol.RouteCheck, protocol.KindExperiment).With(spec), func(check protocol.Check, problem *protocol.Problem) {
		done()
		switch {
		case a.Doc != d || a.fail(problem):
		case check.Problem != nil:
			a.Notify("This span cannot be pinned: " + check.Problem.Message)
		default:
			c.Run.Cursor.Why = replay.None
			a.OpenExperiment(c, spec)
		}
	})
}

func pinTrial(spec experiment.Spec, lane int, label string, span experiment.Span) (experiment.Spec, error) {
	base := spec.Lanes()[lane]
	spec.Policies, spec.Sweep, spec.Shadow = []experiment.Policy{{Name: "full"}, base}, nil, true
	spec, err := spec.PinAndRerun(1, span)
	if err != nil {
		return spec, err
	}
	const longest = 24
	quote := []rune(strings.Join(strings.Fields(span.Text), " "))
	if len(quote) > longest {
		quote = append(quote[:longest-1], '…')
	}
	name := strings.ReplaceAll(look.Quote(string(quote)), look.Piece(" "), " ") // a title wraps at its spaces
	if len(quote) == 0 {
		name = fmt.Sprint("position ", span.Start)
	}
	spec.Policies[2] = spec.Policies[2].With("label", label+" + "+name)
	spec.Policies[3] = spec.Policies[3].With("label", fmt.Sprintf("%s + %d random", label, span.End-span.Start))
	return spec, nil
}
