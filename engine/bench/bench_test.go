package bench

import (
	"bytes"
	"math"
	"strings"
	"testing"

	"kvlab/engine"
	"kvlab/engine/experiment"
)

func TestEveryWorkIsValid(t *testing.T) {
	for _, w := range works {
		if err := engine.Check(w.spec()); err != nil {
			t.Errorf("%s: %v", w.name, err)
		}
	}
}

// The engine runs equal lanes as one, which would flatter the timing.
func TestLanesDiffer(t *testing.T) {
	m, err := engine.Load(t.Context(), "../../testdata/reference/qwen3", engine.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer m.Close()
	for _, w := range works {
		if len(w.policies) < 2 {
			continue
		}
		w.steps = 2
		result, err := m.Run(t.Context(), w.spec())
		if err != nil {
			t.Fatal(err)
		}
		kept := map[string]bool{}
		for _, lane := range result.Lanes {
			kept[lane.KeptDigest] = true
		}
		if len(kept) != len(w.policies) {
			t.Errorf("%s has %d different lanes", w.name, len(kept))
		}
	}
}

// The default shape has 134.5M weights, of which 106.2M are in the layers. An entry
// of all its heads takes 23,040 bytes, and 69,120 operations to attend to.
func TestSummary(t *testing.T) {
	chosen, err := choose(Options{Rounds: 1, Work: []string{"prefill-512", "decode-8", "prefill-h2o", "decode"}})
	if err != nil {
		t.Fatal(err)
	}
	at := func(slowdown float64) round {
		seconds := map[string]float64{"decode": 0.64, "decode-8": 2.56, "prefill-512": 2, "prefill-h2o": 9}
		for name := range seconds {
			seconds[name] *= slowdown
		}
		return round{limits{40e9 / slowdown, 200e9 / slowdown}, seconds}
	}
	report := summarise(defaultShape.Filled(), chosen, []round{at(1), at(9), at(0.5)})
	if row := report.Rows[0]; row.TokensPerSecond != 100 || row.Bound != "memory" || report.Rows[2].Bound != "arithmetic" {
		t.Errorf("got rows %+v", report.Rows)
	}
	want := []Gate{
		{Value: (269e6 + 288*23040) / 40e9 / 0.01, Met: true},
		{Value: 4},
		{Value: 512 * (2*103.2e6 + 256*69120*29/30) / 200e9 / 2},
	}
	if len(report.Gates) != len(want) {
		t.Fatalf("got gates %+v", report.Gates)
	}
	for i, got := range report.Gates {
		if !(math.Abs(got.Value/want[i].Value-1) < 0.002) || got.Met != want[i].Met {
			t.Errorf("got %+v, want %+v", got, want[i])
		}
	}
}

func TestMeasureLoss(t *testing.T) {
	var reference bytes.Buffer
	prompts := []experiment.Spec{{Tokens: []int{5, 6, 7}}, {Tokens: []int{8}}}
	loss, err := MeasureLoss(t.Context(), LossOptions{Model: "../../testdata/reference/qwen3", Prompts: prompts, Tokens: 20, Reference: &reference})
	if err != nil || loss.Tokens < 20 || !(loss.KL > 1e-6 && loss.KL < 0.1 && loss.Floor > 0 && loss.Floor < 0.1) {
		t.Errorf("got %+v and %v", loss, err)
	}
	if want := "\x00\x00\x00\x00\x03\x00\x00\x00\x05\x00\x00\x00"; !strings.HasPrefix(reference.String(), want) {
		t.Errorf("the reference begins with %.12q, want %q", reference.String(), want)
	}
	// A fair coin against one that shows heads three times in four.
	if got, want := divergence([]float32{2, 2}, []float32{float32(math.Log(3)), 0}), math.Log(4.0/3)/2; !(math.Abs(got-want) < 1e-7) {
		t.Errorf("the divergence is %v, want %v", got, want)
	}
}

func TestBadOptions(t *testing.T) {
	for _, o := range []Options{{Work: []string{"decode"}}, {Rounds: 1}, {Rounds: 1, Work: []string{"decod"}}} {
		if _, err := Run(t.Context(), o); !experiment.IsInvalid(err) {
			t.Errorf("%+v gave %v", o, err)
		}
	}
}

// BenchmarkWork is for profiles. Its own time includes any untimed prefill.
func BenchmarkWork(b *testing.B) {
	b.Run("bf16", func(b *testing.B) { timeWorks(b, "") })
	b.Run("q8", func(b *testing.B) { timeWorks(b, "q8") })
}

func timeWorks(b *testing.B, weights string) {
	m, _, err := load(b.Context(), Options{Weights: weights})
	if err != nil {
		b.Fatal(err)
	}
	defer m.Close()
	for _, w := range works {
		b.Run(w.name, func(b *testing.B) {
			var total float64
			for b.Loop() {
				seconds, err := w.time(b.Context(), m)
				if err != nil {
					b.Fatal(err)
				}
				total += seconds
			}
			b.ReportMetric(float64(b.N*w.tokens())/total, "tokens/s")
		})
	}
}
