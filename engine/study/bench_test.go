package study

import (
	"testing"
	"time"

	"kvlab/engine"
	"kvlab/engine/backend"
	"kvlab/engine/experiment"
)

// BenchmarkEightArms sets the tokens a second of a study of 8 arms against those of
// one lane, which runs the same items one by one. Both times include the prefills.
func BenchmarkEightArms(b *testing.B) {
	if !engine.Local(experiment.DefaultModel) {
		b.Skip("the default model is not in the cache")
	}
	m, err := engine.Load(b.Context(), experiment.DefaultModel, engine.Options{})
	must(b, err)
	defer m.Close()
	rate := func(policies string, o Options) float64 {
		spec, err := Parse([]byte("tasks: [{kind: needle, length: 128, items: 4, max_tokens: 32}]\n" +
			"ignore_eos: true\nlatency_items: 0\nbudgets: [64]\npolicies: " + policies))
		must(b, err)
		s, err := Open(b.Context(), spec, Env{Tokenizer: m.Tokenizer()})
		must(b, err)
		start := time.Now()
		r, err := s.Run(b.Context(), m, openFolder(b, b.TempDir()), o)
		must(b, err)
		tokens := 0.0
		for _, a := range r.Arms {
			tokens += a.MeanTokens * float64(r.Items)
		}
		return tokens / time.Since(start).Seconds()
	}
	_, err = m.Digest() // reads all the weights once, which neither side should pay for
	must(b, err)
	for b.Loop() {
		one, eight := rate("[full]", Options{Parallel: 1}), rate("[streaming, h2o, tova, snapkv, deferkv, lazy, random]", Options{})
		b.ReportMetric(one, "tokens/s@1")
		b.ReportMetric(eight, "tokens/s@8")
		b.ReportMetric(eight/one, "ratio")
	}
}

// passCounter counts the decoding passes of a back end's model, and the rows in them.
type passCounter struct {
	backend.Backend
	backend.Model
	passes, rows int
}

func (c *passCounter) Load(w *backend.Weights) (_ backend.Model, err error) {
	c.Model, err = c.Backend.Load(w)
	return c, err
}

func (c *passCounter) Forward(segments []backend.Segment) ([]backend.Output, error) {
	before := c.rows
	for _, s := range segments {
		if s.Step > 0 {
			c.rows++
		}
	}
	if c.rows > before {
		c.passes++
	}
	return c.Model.Forward(segments)
}

// BenchmarkBatchFill gives the mean rows of a decoding pass in a study of 6 arms whose
// replies end at random, when items are admitted by their running lanes and by their number.
func BenchmarkBatchFill(b *testing.B) {
	rows := func(o Options) float64 {
		f, counter := newFixture(b), &passCounter{Backend: engine.CPU(1)}
		var err error
		f.model, err = engine.Load(b.Context(), tinyModel, engine.Options{Backend: counter})
		must(b, err)
		defer f.model.Close()
		f.items(120, "yes")
		f.run("policies: [streaming]\nbudgets: [8, 12, 16, 20, 24]\ntemperature: 1\nstop: [a, e, i]\nmax_tokens: 400", o)
		return float64(counter.rows) / float64(counter.passes)
	}
	for b.Loop() {
		b.ReportMetric(rows(Options{}), "rows/pass")
		b.ReportMetric(rows(Options{Parallel: batchItems(6)}), "rows/pass@items")
	}
}
