package view

import (
	"fmt"
	"slices"

	"kvlab/engine/experiment"
	"kvlab/wasm/internal/look"
	"kvlab/wasm/internal/ui"
)

// pinAnswer says whether a pin helped, where the last three lanes are one, its pin and the pin's control.
func (r *results) pinAnswer() *ui.Node {
	spec, result := r.run.Spec, r.run.Result
	if spec == nil || result == nil || !endsInPinTrial(spec.Lanes()) {
		return nil
	}
	lanes := result.Lanes[len(result.Lanes)-3:]
	if slices.ContainsFunc(lanes, func(l experiment.LaneResult) bool { return l.Shadow == nil }) {
		return nil
	}
	return notice("pin-answer", pinWords(lanes[0], lanes[1], lanes[2]))
}

func endsInPinTrial(policies []experiment.Policy) bool {
	if len(policies) < 3 {
		return false
	}
	trial := policies[len(policies)-3:]
	pins, _ := trial[1].Pins() // the engine has run them
	controls, _ := trial[2].Pins()
	if len(pins) == 0 || len(controls) == 0 {
		return false
	}
	span, control := pins[len(pins)-1].Range, controls[len(controls)-1]
	unpinned := func(p experiment.Policy) string { return fmt.Sprint(p.With("pin", nil).With("label", nil)) }
	return span != nil && control.Random > 0 && slices.Equal(span, control.Outside) &&
		unpinned(trial[0]) == unpinned(trial[1]) && unpinned(trial[0]) == unpinned(trial[2])
}

func pinWords(lane, pinned, control experiment.LaneResult) string {
	// A pin has helped if it halves the KL, and has not if it leaves nine tenths of it.
	const halved, unchanged = 0.5, 0.9
	before, after, chance := lane.Shadow.KL, pinned.Shadow.KL, control.Shadow.KL
	verdict := "The pin helped a little."
	switch {
	case after >= unchanged*before:
		verdict = "The pin did not help."
	case after >= unchanged*chance:
		verdict = "The pin helped, but no more than keeping random tokens did."
	case after <= halved*min(before, chance):
		verdict = "The pin helped."
	}
	text := func(l experiment.LaneResult) string {
		if l.FirstDivergence == nil {
			return "equals the full cache's"
		}
		return "first differs at step " + look.Count(*l.FirstDivergence)
	}
	return fmt.Sprintf("%s Mean KL is %s with it, %s without, and %s in the control. The text %s with it, %s without, and %s in the control.",
		verdict, look.Number(after), look.Number(before), look.Number(chance), text(pinned), text(lane), text(control))
}
