package backend

import "math"

// TopChoices is the number of likeliest tokens in an Output.
const TopChoices = 5

// Segment is a run of tokens for one cache.
//
// The engine has already lengthened every head by len(Tokens) slots, in pages
// that are not shared. Token i writes the i-th new slot, rounded to the cache's
// type, and then attends to that slot and all before it. In a layer with a window it
// passes over those whose position is below Cache.Oldest of its own, in whichever
// slots they lie, and their attention is exactly 0.
type Segment struct {
	Cache  *Cache
	Tokens []int32
	// Rotary is the position at which the first token is rotated; the rest follow.
	Rotary int
	// Step is 0 for a prefill of any length, else the decode step of the one token.
	Step int
	// Predict, if set, asks for the token after the last. Otherwise the Output is empty.
	Predict *Predict
	// Sparse is set only in a decode step, and only for a SparseAttender.
	Sparse Sparse
}

// Predict says how to choose a token and what to report about it.
type Predict struct {
	// Temperature 0 takes the largest logit, a tie going to the lowest token.
	// Otherwise logits are divided by it. TopK, if positive, then keeps the tokens
	// at or above the k-th largest logit. TopP, if below 1, renormalises and keeps
	// each token for which the strictly likelier ones total less than TopP. The
	// choice is the token left with the largest scaled logit + Gumbel(Key, token).
	Temperature, TopP float32
	TopK              int
	Key               uint64
	// Force, unless it is negative, is reported as the choice.
	Force int32
	// Against, unless it is negative, is the index of a segment of the same call
	// to compare with. That segment predicts too, and its cache keeps Last and
	// holds position p in slot p, except in layers with a window.
	Against int
	// Attention and Logits ask for the Output fields of the same names.
	Attention, Logits bool
}

// Output is what the model predicts after a segment.
type Output struct {
	// Token is the choice. Logprob, like those in Top, is before temperature, and
	// is NaN if any logit is.
	Token   int32
	Logprob float32
	// Top has the likeliest tokens first, ties going to the lowest.
	Top [TopChoices]Choice
	// KL is KL(other ‖ this) in nats, exactly 0 for equal logits.
	KL float32
	// Lost is, for each head, the other's Last summed over the positions that
	// this head lacks: exactly 0 if it lacks none. It is 0 in a layer with a window,
	// for which the engine reads Last itself.
	Lost []float32
	// Attention is Last by slot, averaged over all heads, which must be equally long.
	Attention []float32
	Logits    []float32
	// NaNLayer is the first layer that gave a NaN, if Logprob is NaN: Config.Layers
	// if only the output matrix did.
	NaNLayer int
}

// Choice is a token and its log-probability.
type Choice struct {
	Token   int32
	Logprob float32
}

// Mix folds a value into a key with the SplitMix64 finaliser. All of kvlab's
// randomness comes from it, so none depends on the order of work.
func Mix(key, value uint64) uint64 {
	z := key + (value+1)*0x9E3779B97F4A7C15
	z = (z ^ z>>30) * 0xBF58476D1CE4E5B9
	z = (z ^ z>>27) * 0x94D049BB133111EB
	return z ^ z>>31
}

// Uniform is noise in the open interval (0, 1) that is exact as a float32.
func Uniform(key uint64, index int32) float64 {
	return (float64(Mix(key, uint64(index))>>41) + 0.5) / (1 << 23)
}

// Gumbel is standard Gumbel noise, always between -3 and 17.
func Gumbel(key uint64, index int32) float32 {
	return float32(-math.Log(-math.Log(Uniform(key, index))))
}
