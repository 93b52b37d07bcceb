package recording

import (
	"bytes"
	"slices"
	"testing"

	"kvlab/engine/experiment"
	"kvlab/server/protocol"
)

func TestACutTakesAFewBytesAndShowsAsItsPositions(t *testing.T) {
	const length = 5000
	cut := [2]int{4, length - 4}
	record := func(first experiment.LaneTrace) *Recorder {
		r := NewRecorder(experiment.Plan{Layers: layers, KVHeads: kvHeads, Lanes: make([]experiment.LanePlan, 1)})
		for step, trace := range []experiment.LaneTrace{first, {Evicted: slices.Repeat([][]int32{{2}}, heads)}} {
			r.Add(experiment.Step{
				Step: step, Lanes: []experiment.LaneStep{{Position: length + step}}, Trace: &experiment.Trace{Lanes: []experiment.LaneTrace{trace}},
			})
		}
		return r
	}
	apart, listed := experiment.LaneTrace{Cut: cut}, experiment.LaneTrace{}
	for head := range int32(heads) {
		own := []int32{head % 2, length - 1 - head%3}
		all := slices.Clone(own)
		for p := cut[0]; p < cut[1]; p++ {
			all = append(all, int32(p))
		}
		slices.Sort(all)
		apart.Evicted, listed.Evicted = append(apart.Evicted, own), append(listed.Evicted, all)
	}
	small := record(apart)
	got, want := &Recording{Parts: small}, &Recording{Parts: record(listed)}
	for _, v := range []protocol.View{
		{Name: protocol.ViewRetention, Layer: -1, Head: -1, Width: 700, Mean: true},
		{Name: protocol.ViewRetention, Layer: -1, Head: -1, From: 4900, To: length},
		{Name: protocol.ViewRetention, Layer: 1, Head: 1, Width: 700, Mean: true},
		{Name: protocol.ViewEvictions, Layer: -1, Head: -1},
		{Name: protocol.ViewKept, FromStep: 1},
	} {
		a, errA := got.View(v)
		b, errB := want.View(v)
		if errA != nil || errB != nil || !bytes.Equal(a, b) {
			t.Errorf("%s differs (%v, %v)", v, errA, errB)
		}
	}
	for _, name := range []string{ledgerPart(0), headsPart(0, 0)} {
		if data, _ := small.Part(name); len(data) > 100 {
			t.Errorf("%s has %d bytes", name, len(data))
		}
	}
}
