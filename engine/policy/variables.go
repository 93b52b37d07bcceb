package policy

import "kvlab/engine/policy/column"

// variable is a name that a formula can read.
type variable struct {
	needs Signal
	fill  func(h *Head, dst []float64)
	// ask, if not nil, has the scorer ask for what no Signal names.
	ask func(*Scorer)
}

func signal(needs Signal, field func(h *Head) []float32) variable {
	return variable{needs: needs, fill: func(h *Head, dst []float64) {
		for i, v := range field(h) {
			dst[i] = float64(v)
		}
	}}
}

func each(needs Signal, value func(h *Head, i int) float64) variable {
	return variable{needs: needs, fill: func(h *Head, dst []float64) {
		for i := range dst {
			dst[i] = value(h, i)
		}
	}}
}

var variables = map[string]variable{
	"attn":        signal(Attention, func(h *Head) []float32 { return h.Attention }),
	"attn_sum":    signal(AttentionSum, func(h *Head) []float32 { return h.AttentionSum }),
	"last_active": signal(LastActive, func(h *Head) []float32 { return h.LastActive }),
	"max_gap":     signal(MaxGap, func(h *Head) []float32 { return h.MaxGap }),
	"key_norm":    signal(KeyNorm, func(h *Head) []float32 { return h.KeyNorm }),
	"value_norm":  signal(ValueNorm, func(h *Head) []float32 { return h.ValueNorm }),
	"future":      signal(Future, func(h *Head) []float32 { return h.Future }),
	"key_cos": signal(Keys|KeyNorm, func(h *Head) []float32 {
		cosine := make([]float32, len(h.Position))
		keySimilarity(h, cosine)
		return cosine
	}),
	"attn_window": each(WindowAttention, func(h *Head, i int) (mean float64) {
		for _, votes := range h.WindowAttention {
			mean += float64(votes[i]) / float64(len(h.WindowAttention))
		}
		return mean
	}),
	"idle":     each(LastActive, func(h *Head, i int) float64 { return float64(h.Step) - float64(h.LastActive[i]) }),
	"role":     each(Roles, func(h *Head, i int) float64 { return float64(h.Roles[i]) }),
	"position": each(0, func(h *Head, i int) float64 { return float64(h.Position[i]) }),
	"age":      each(0, func(h *Head, i int) float64 { return float64(h.Newest - h.Position[i]) }),
	"noise":    each(0, (*Head).Noise),
	"step":     each(0, func(h *Head, _ int) float64 { return float64(h.Step) }),
	"layer":    each(0, func(h *Head, _ int) float64 { return float64(h.Layer) }),
	"head":     each(0, func(h *Head, _ int) float64 { return float64(h.Index) }),
	"budget":   each(0, func(h *Head, _ int) float64 { return float64(h.Budget) }),
	"entries":  each(0, func(h *Head, _ int) float64 { return float64(len(h.Position)) }),
}

// yieldingVariables give way to a state or a constant of the same name.
var yieldingVariables = map[string]variable{
	"token":       each(Tokens, func(h *Head, i int) float64 { return float64(h.Token[i]) }),
	"digit":       trait(Digit),
	"punctuation": trait(Punctuation),
	"newline":     trait(Newline),
	"logprob":     signal(Predictions, func(h *Head) []float32 { return h.Logprob }),
	"entropy":     signal(Predictions, func(h *Head) []float32 { return h.Entropy }),
	"value_cos": signal(Values|ValueNorm, func(h *Head) []float32 {
		cosine := make([]float32, len(h.Position))
		keySimilarity(&Head{Keys: h.Values, KeyNorm: h.ValueNorm, HeadSize: h.HeadSize}, cosine)
		return cosine
	}),
	"logit": meanLogit(func(s *Scorer) { s.Queries = 1 }, func(h *Head, g int) []float32 {
		return h.Queries[0][g*h.HeadSize:][:h.HeadSize]
	}),
	"mean_logit": meanLogit(func(s *Scorer) { s.Tally = &Tally{Skip: usualSinks} }, func(h *Head, g int) []float32 {
		query := make([]float32, h.HeadSize)
		column.TurnAt(h.Rotation, h.Next).Apply(query, h.QueryStats[g].Mean)
		return query
	}),
}

func trait(class Class) variable {
	return each(Tokens, func(h *Head, i int) float64 { return float64(min(h.Class[i]&class, 1)) })
}

// meanLogit is each key's logit from one query for each head of the group, averaged.
func meanLogit(ask func(*Scorer), query func(h *Head, g int) []float32) variable {
	return variable{needs: Keys, ask: ask, fill: func(h *Head, dst []float64) {
		clear(dst)
		products := make([]float32, len(dst))
		for g := range h.Group {
			column.Dots(products, query(h, g), h.Keys)
			for i, product := range products {
				dst[i] += float64(product) * h.Scale / float64(h.Group)
			}
		}
	}}
}
