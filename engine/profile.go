package engine

import (
	"cmp"
	"context"
	"slices"
	"strconv"

	"kvlab/engine/experiment"
	"kvlab/engine/policy"
)

// How a head is starved and probed.
const (
	// A starved head keeps so many of the first and of the newest positions.
	starvedSinks, starvedRecent = 4, 16
	// A passage's probe is its last probeTokens, and then as many from its middle once more.
	probeTokens = 16
	// minPassage leaves most of a passage out of a starved head's reach.
	minPassage = 128
)

// ProfileOptions says how much of a text Profile reads.
type ProfileOptions struct {
	// Passages is the most passages to take, evenly spread over the text. The default is 4.
	Passages int
	// Length is the tokens of each, if the text has as many. The default is 1,024.
	Length int
	// Progress, if not nil, hears of the phase "profile", counted in heads over all passages.
	Progress func(experiment.Progress)
}

// Profile measures the model's heads on sample text: the statistics of each query
// head, and how far the output moves when one KV head alone is starved.
func (m *Model) Profile(ctx context.Context, sample string, o ProfileOptions) (*policy.Profile, error) {
	passages, err := m.passages(sample, o)
	if err != nil {
		return nil, err
	}
	digest, err := m.Digest()
	if err != nil {
		return nil, err
	}
	c := m.config
	heads, share := c.Layers*c.KVHeads, 1/float64(len(passages))
	sensitivity, queries := make([]float64, heads), newQueryMeans(c.Layers*c.Heads, c.HeadSize)
	for i, passage := range passages {
		stats, err := m.queryStats(ctx, passage)
		if err != nil {
			return nil, err
		}
		queries.add(slices.Concat(stats...), float32(share))
		// One lane of each experiment is the full cache.
		for first := 0; first < heads; first += experiment.MaxLanes - 1 {
			end := min(first+experiment.MaxLanes-1, heads)
			divergences, err := m.starve(ctx, passage, first, end)
			if err != nil {
				return nil, err
			}
			for k, kl := range divergences {
				sensitivity[first+k] += share * kl
			}
			if o.Progress != nil {
				o.Progress(experiment.Progress{Phase: "profile", Done: int64(i*heads + end), Total: int64(len(passages) * heads)})
			}
		}
	}
	for head, kl := range sensitivity {
		sensitivity[head] = rounded(kl)
	}
	return &policy.Profile{
		Version: policy.ProfileVersion, Model: m.name, Digest: digest, Tokens: len(passages) * len(passages[0]),
		Queries:     slices.Collect(slices.Chunk(queries.rounded(), c.Heads)),
		Sensitivity: slices.Collect(slices.Chunk(sensitivity, c.KVHeads)),
	}, nil
}

// passages cuts stretches of one length from a text. Each begins with the start token, if the model has one.
func (m *Model) passages(sample string, o ProfileOptions) ([][]int, error) {
	if m.tokenizer == nil {
		return nil, experiment.Invalidf("a profile needs a model with a tokenizer")
	}
	opening, ids := m.tokenizer.Encode("", true).IDs, m.tokenizer.Encode(sample, false).IDs
	room := m.config.Context - 2*probeTokens - len(opening)
	switch {
	case o.Passages < 0:
		return nil, experiment.Invalidf("%d passages are not possible; give 1 or more", o.Passages)
	case o.Length != 0 && (o.Length < minPassage || o.Length > room):
		return nil, experiment.Invalidf("a passage of %d tokens is not possible; give a length from %d to %d", o.Length, minPassage, room)
	case len(ids) < minPassage:
		return nil, experiment.Invalidf("the sample has %d tokens, and a profile needs %d; give a longer text, best of some thousand words", len(ids), minPassage)
	}
	length := min(cmp.Or(o.Length, 1024), len(ids), room)
	passages := make([][]int, min(cmp.Or(o.Passages, 4), len(ids)/length))
	for i := range passages {
		start := i * (len(ids) / len(passages))
		passages[i] = convertIDs[int](slices.Concat(opening, ids[start:start+length]))
	}
	return passages, nil
}

// starve returns the mean KL from the full cache when each head from first up to end
// is starved alone. Text that goes on seldom needs what is far behind, so the probe also
// repeats some of that: a head that looks things up then shows.
func (m *Model) starve(ctx context.Context, passage []int, first, end int) ([]float64, error) {
	read := len(passage) - probeTokens
	spec := experiment.Spec{
		Tokens: passage[:read], ReplyTokens: slices.Concat(passage[read:], passage[read/2:][:probeTokens]),
		Shadow: true, Policies: slices.Repeat([]experiment.Policy{{Name: "full"}}, 1+end-first),
	}
	var distant []int32
	for position := starvedSinks; position < read-starvedRecent; position++ {
		distant = append(distant, int32(position))
	}
	script := make([]LaneScript, len(spec.Policies))
	for head := first; head < end; head++ {
		script[1+head-first].Evicted = func(step int) [][]int32 {
			if step > 0 {
				return nil
			}
			evicted := make([][]int32, head+1)
			evicted[head] = distant
			return evicted
		}
	}
	job, err := m.Prepare(spec)
	if err != nil {
		return nil, err
	}
	result, err := job.Run(ctx, RunOptions{Script: script})
	if err != nil {
		return nil, err
	}
	var divergences []float64
	for _, lane := range result.Lanes[1:] {
		divergences = append(divergences, lane.Shadow.KL)
	}
	return divergences, nil
}

// queryStats reads a passage on a lane that tallies its queries, and has room for all of it.
func (m *Model) queryStats(ctx context.Context, passage []int) (stats [][]policy.QueryStats, err error) {
	defer recoverAs(&err)
	// No registered policy can take the name formula, as it can triattention.
	tallying := experiment.Policy{Name: "formula"}.With("score", "mean_logit")
	job, err := m.Prepare(experiment.Spec{
		Tokens: passage, MaxTokens: 1, Budget: experiment.Budget{Entries: len(passage) + 1}, Policies: []experiment.Policy{tallying},
	})
	if err != nil {
		return nil, err
	}
	w, reader := (&run{ctx: ctx, job: job}).newWave([]int{0}), &queryReader{}
	w.observe(reader)
	err = w.run()
	return reader.stats, err
}

// queryReader takes the tallies of a lane that ends.
type queryReader struct {
	inattentive
	stats [][]policy.QueryStats
}

func (q *queryReader) ending(b *branch) error {
	q.stats = b.lanes[0].QueryStats()
	return nil
}

// queryMeans averages the statistics of each query head over passages.
type queryMeans []policy.QueryStats

func newQueryMeans(heads, headSize int) queryMeans {
	means := make(queryMeans, heads)
	for head := range means {
		means[head] = policy.QueryStats{Mean: make([]float32, headSize), PairLength: make([]float32, headSize/2)}
	}
	return means
}

func (q queryMeans) add(heads []policy.QueryStats, share float32) {
	for head, stats := range heads {
		for i, value := range stats.Mean {
			q[head].Mean[i] += share * value
		}
		for i, value := range stats.PairLength {
			q[head].PairLength[i] += share * value
		}
	}
}

func (q queryMeans) rounded() []policy.QueryStats {
	for _, stats := range q {
		for _, values := range [][]float32{stats.Mean, stats.PairLength} {
			for i, value := range values {
				values[i] = float32(rounded(float64(value)))
			}
		}
	}
	return q
}

// rounded keeps four digits, which is more than a sample can tell and halves the file.
func rounded(x float64) float64 {
	x, _ = strconv.ParseFloat(strconv.FormatFloat(x, 'g', 4, 64), 64)
	return x
}
