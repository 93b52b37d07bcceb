package engine

import "testing"

func TestADumpOfSomeLayersOrHeadsStaysWithinItsSize(t *testing.T) {
	m := load(t, mixedModel(t, ""), Options{})
	for _, lane := range []string{"h2o:layers=1-,when=chunk,chunk=16", "h2o:when=chunk,chunk=16,allocation={weights: 'layer + head == 0'}"} {
		job, err := m.Prepare(exact(t, 150, 4, 16, lane))
		if err != nil {
			t.Fatal(err)
		}
		var written int64
		dump := Dump{Kinds: []string{"keys"}, Layers: []int{0}, Heads: []int{0}, Write: func(x Tensor) error {
			written += 4 * int64(len(x.Values)+len(x.Positions))
			return nil
		}}
		if _, err := job.Run(t.Context(), RunOptions{Dump: &dump}); err != nil {
			t.Fatal(err)
		}
		if size, _, _ := job.DumpSize(dump); written == 0 || written > size {
			t.Errorf("%s wrote %d bytes, and announced %d", lane, written, size)
		}
	}
}

func TestADumpOfScoresAddsNoRehearsal(t *testing.T) {
	m, spec := load(t, "llama", Options{}), exact(t, 20, 2, 40, "kvzip")
	dump := &Dump{Kinds: []string{"scores"}, Write: func(Tensor) error { return nil }}
	if got, want := runWith(t, m, spec, RunOptions{Dump: dump}).Lanes[0], mustRun(t, m, spec).Lanes[0]; got.PeakBytes != want.PeakBytes {
		t.Errorf("the peak is %d bytes with a dump, and %d without", got.PeakBytes, want.PeakBytes)
	}
}
