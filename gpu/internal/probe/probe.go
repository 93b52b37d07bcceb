// Package probe checks one back end against another on tiny random models.
package probe

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"kvlab/engine/backend"
)

// Compare runs scripts on two back ends, and says where they differ beyond rounding.
func Compare(tested, trusted backend.Backend, w *backend.Weights, scripts ...Script) error {
	got, err := Traces(tested, w, scripts...)
	if err != nil {
		return err
	}
	want, err := Traces(trusted, w, scripts...)
	if err != nil {
		return err
	}
	for i, s := range scripts {
		if err := got[i].Near(want[i], s.Tolerance()); err != nil {
			return fmt.Errorf("%v: %w", s, err)
		}
	}
	return nil
}

// Traces loads weights and runs scripts on them.
func Traces(b backend.Backend, w *backend.Weights, scripts ...Script) (traces []Trace, err error) {
	m, err := b.Load(w)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, m.Close()) }()
	for _, s := range scripts {
		trace, err := s.Run(m, w.Config)
		if err != nil {
			return nil, err
		}
		traces = append(traces, trace)
	}
	return traces, nil
}

// Tolerance is the error that rounding explains. In a narrow cache, a value near the
// middle of two codes may go either way.
func (s Script) Tolerance() float64 {
	tolerances := [...]float64{backend.F32: 3e-2, backend.F16: 3e-2, backend.Q8: 4e-2, backend.Q4: 2e-1, backend.FP8: 1e-1}
	if s.Exact {
		tolerances = [...]float64{backend.F32: 2e-5, backend.F16: 5e-4, backend.Q8: 5e-3, backend.Q4: 4e-2, backend.FP8: 2e-2}
	}
	return max(tolerances[s.Type], tolerances[s.Narrow])
}

// Near reports a series whose distance from want's, relative to the length of that
// one, is NaN or above the tolerance.
func (t Trace) Near(want Trace, tolerance float64) error {
	for _, name := range slices.Sorted(maps.Keys(want)) {
		if len(t[name]) != len(want[name]) {
			return fmt.Errorf("%s: %d values, not %d", name, len(t[name]), len(want[name]))
		}
		var distance, length float64
		for i, w := range want[name] {
			distance, length = math.Hypot(distance, float64(t[name][i]-w)), math.Hypot(length, float64(w))
		}
		if !(distance <= tolerance*length) {
			return fmt.Errorf("%s: the error is %.2g, and rounding explains %.2g", name, distance/length, tolerance)
		}
	}
	return nil
}
