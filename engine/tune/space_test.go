package tune

import (
	"math/rand/v2"
	"slices"
	"testing"

	"kvlab/engine/experiment"
)

func spaceOf(t *testing.T, text string) space {
	p, err := experiment.ParsePolicy(text)
	if err != nil {
		t.Fatal(err)
	}
	s, err := findSpace(p)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestGrids(t *testing.T) {
	for text, want := range map[string][]string{
		"f:score=a,params={a: [0.1, 10]}":    {"a=0.1", "a=0.316", "a=1", "a=3.16", "a=10"},
		"deferkv:decay=[0.99, 0.999]":        {"decay=0.99", "decay=0.99225", "decay=0.9945", "decay=0.99675", "decay=0.999"},
		"h2o:sinks=[0, 2]":                   {"sinks=0", "sinks=1", "sinks=2"},
		"h2o:sinks=[0, 9],recent=[10%, 20%]": {"recent=10% sinks=0", "recent=10% sinks=9", "recent=20% sinks=0", "recent=20% sinks=9"},
		"kmeans+h2o:h2o.recent=[1, 2, 30]":   {"h2o.recent=1", "h2o.recent=2", "h2o.recent=30"},
	} {
		s := spaceOf(t, text)
		var got []string
		for _, p := range s.grid(5) {
			got = append(got, s.label(p))
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s:\n got %q\nwant %q", text, got, want)
		}
	}
}

func TestEvolutionBeatsAsManyRandomPoints(t *testing.T) {
	const seeds, generations = 9, 20
	s := spaceOf(t, "f:score=a,params={a: [0, 1], b: [0, 1], c: [0, 1], d: [0, 1]}")
	bowl := func(p point) (cost float64) {
		for i, bottom := range []float64{0.8, 0.2, 0.85, 0.3} {
			cost += (p[i].(float64) - bottom) * (p[i].(float64) - bottom)
		}
		return cost
	}
	var evolved, drawn float64
	random := rand.New(rand.NewPCG(1, 2))
	for seed := range int64(seeds) {
		var byEvolution, byChance []float64
		err := s.evolve(generations, seed, func(points []point) ([]float64, error) {
			for _, p := range points {
				byEvolution = append(byEvolution, bowl(p))
				byChance = append(byChance, bowl(point{random.Float64(), random.Float64(), random.Float64(), random.Float64()}))
			}
			return byEvolution[len(byEvolution)-population:], nil
		})
		if err != nil || len(byEvolution) != generations*population {
			t.Fatalf("%d points were tried: %v", len(byEvolution), err)
		}
		evolved, drawn = evolved+slices.Min(byEvolution), drawn+slices.Min(byChance)
	}
	if evolved > drawn/2 {
		t.Errorf("the best costs sum to %.4f, and by chance to %.4f", evolved, drawn)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(tasks + spoilt)
	f.Add(tasks + "policies: ['h2o:sinks=[0,9],when=[step,window]', tova]\nbudget: 10%\ntune: {method: grid}")
	f.Fuzz(func(t *testing.T, file string) {
		spec, err := Parse([]byte(file))
		if err != nil || spec.Search.Method != methodGrid || spec.Search.Candidates > 100 {
			return
		}
		if n := len(spec.space.grid(spec.Search.Candidates)); n == 0 || n > spec.Search.Candidates {
			t.Errorf("the grid has %d points", n)
		}
	})
}
