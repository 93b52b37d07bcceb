package model

import (
	"cmp"
	"math"
	"slices"

	"kvlab/engine/backend"
	"kvlab/engine/experiment"
)

// rope is the rope_scaling or rope_parameters object of a config.
//
// Every operation on a frequency is rounded to float32, as in transformers: a model
// was trained on the rounded values, and a position multiplies the difference.
type rope struct {
	Type     string  `json:"rope_type"`
	OldType  string  `json:"type"`
	Theta    float64 `json:"rope_theta"`
	Partial  float64 `json:"partial_rotary_factor"`
	Factor   float64 `json:"factor"`
	Original float64 `json:"original_max_position_embeddings"`
	// Amplitude is for yarn and longrope, which work one out if it is missing.
	Amplitude *float64 `json:"attention_factor"`

	// These are llama3's.
	LowFactor  float64 `json:"low_freq_factor"`
	HighFactor float64 `json:"high_freq_factor"`
	// These are yarn's.
	BetaFast  float64 `json:"beta_fast"`
	BetaSlow  float64 `json:"beta_slow"`
	MScale    float64 `json:"mscale"`
	MScaleAll float64 `json:"mscale_all_dim"`
	Truncate  *bool   `json:"truncate"`
	// These are longrope's.
	ShortFactors []float32 `json:"short_factor"`
	LongFactors  []float32 `json:"long_factor"`

	// Full and Sliding are where a model with two kinds of layer puts the fields above.
	Full    *rope `json:"full_attention"`
	Sliding *rope `json:"sliding_attention"`

	// field names the object in messages, and size is the number of values that rotate.
	field string
	size  int
}

// named returns a copy of the settings, which may be nil, as those of a field.
func (r *rope) named(field string) *rope {
	copied := *cmp.Or(r, &rope{})
	copied.field, copied.Type = field, cmp.Or(copied.Type, copied.OldType, "default")
	return &copied
}

// rope gives the settings of a model with one kind of layer.
func (c *config) rope() *rope {
	r := c.RopeParameters.named("rope_parameters")
	if c.RopeScaling == nil {
		return r
	}
	scaled := c.RopeScaling.named("rope_scaling")
	scaled.Theta, scaled.Partial = cmp.Or(scaled.Theta, r.Theta), cmp.Or(scaled.Partial, r.Partial)
	return scaled
}

// ropesByKind gives the settings of a model with full and sliding layers. The older
// rope_scaling is for the full ones.
func (c *config) ropesByKind() (full, sliding *rope, err error) {
	both := c.RopeParameters.named("rope_parameters")
	if both.Type != "default" || both.Theta != 0 {
		err = experiment.Invalidf("config.json: rope_parameters must hold its settings under %s and %s", fullAttention, slidingAttention)
	}
	full = both.Full.named("rope_parameters." + fullAttention)
	if c.RopeScaling != nil {
		theta := full.Theta
		full = c.RopeScaling.named("rope_scaling")
		full.Theta = cmp.Or(full.Theta, theta)
	}
	return full, both.Sliding.named("rope_parameters." + slidingAttention), err
}

// complete fills in what the rest of the config says, and checks the settings.
func (r *rope) complete(c *config) error {
	r.Theta = cmp.Or(r.Theta, c.Theta)
	r.Partial = cmp.Or(r.Partial, c.Partial, 1)
	r.Original = cmp.Or(c.Original, r.Original, float64(c.Context))
	if r.Factor == 0 && (r.Type == "yarn" || r.Type == "longrope") {
		r.Factor = float64(c.Context) / r.Original
	}
	r.size = int(float64(c.HeadSize) * min(r.Partial, 2))
	switch {
	case r.Full != nil || r.Sliding != nil:
		return experiment.Invalidf("config.json: %s.%s and its like are not implemented for %s; give one set of rotary settings", r.field, fullAttention, c.Type)
	case r.Partial != 1 && !slices.Contains(c.family.reads, "partial_rotary_factor"):
		return unsupported(r.field+".partial_rotary_factor", r.Partial)
	case r.size < 2 || r.size > c.HeadSize || r.size%2 != 0 || c.Partial != 0 && c.Partial != r.Partial:
		return experiment.Invalidf("config.json: partial_rotary_factor %g must be the same everywhere, and pick an even number of a head's %d values", r.Partial, c.HeadSize)
	case r.Theta < 1 || r.Theta > 1e30:
		return experiment.Invalidf("config.json: rope_theta %g must be from 1 to 1e30", r.Theta)
	}
	return r.checkScaling()
}

func (r *rope) checkScaling() error {
	within := func(low, x float64) bool { return low <= x && x <= 1<<30 }
	sound, needs := within(1, r.Factor) && within(1, r.Original), "factor and original_max_position_embeddings of 1 or more"
	switch r.Type {
	case "default":
		return nil
	case "linear":
		sound, needs = within(1, r.Factor), "a factor of 1 or more"
	case "llama3":
		sound = sound && r.LowFactor > 0 && float32(r.HighFactor-r.LowFactor) > 0 && within(0, r.HighFactor)
		needs += ", and 0 < low_freq_factor < high_freq_factor"
	case "yarn":
		sound = sound && r.Theta > 1 && within(1e-3, cmp.Or(r.BetaFast, 1)) && within(1e-3, cmp.Or(r.BetaSlow, 1)) && within(1e-3, r.amplitude())
		needs += ", and positive betas and attention_factor"
	case "longrope":
		factors := slices.Concat(r.ShortFactors, r.LongFactors)
		sound = len(r.ShortFactors) == r.size/2 && len(r.LongFactors) == r.size/2 && slices.Min(factors) >= 1e-3 &&
			within(2, r.Original) && within(1e-3, r.amplitude())
		needs = "a positive short_factor and long_factor for each rotating pair, and a positive attention_factor"
	default:
		return unsupported(r.field+".rope_type", r.Type)
	}
	if !sound {
		return experiment.Invalidf("config.json: %s of type %s needs %s", r.field, r.Type, needs)
	}
	return nil
}

// reach is the length that the scaling is for, if it says. YaRN is often turned on
// by adding it to a config, with max_position_embeddings left as it was.
func (r *rope) reach() int {
	if r.Type != "yarn" {
		return 0
	}
	return int(min(r.Factor*r.Original, 1<<30))
}

// rotation takes longrope's long factors or its short ones.
func (r *rope) rotation(long bool) backend.Rotation {
	rotation := backend.Rotation{InvFreq: make([]float64, r.size/2), Amplitude: r.amplitude()}
	for i := range rotation.InvFreq {
		exponent := float32(2*i) / float32(r.size)
		period := float32(math.Pow(float64(float32(r.Theta)), float64(exponent)))
		freq := 1 / period
		switch r.Type {
		case "linear":
			freq /= float32(r.Factor)
		case "llama3":
			freq = r.llama3(freq)
		case "yarn":
			freq = r.yarn(i, period)
		case "longrope":
			factor := r.ShortFactors[i]
			if long {
				factor = r.LongFactors[i]
			}
			freq = 1 / float32(factor*period)
		}
		rotation.InvFreq[i] = float64(freq)
	}
	return rotation
}

func (r *rope) amplitude() float64 {
	stretch := math.Log(max(r.Factor, 1))
	switch {
	case r.Type != "yarn" && r.Type != "longrope":
		return 1
	case r.Amplitude != nil:
		return *r.Amplitude
	case r.Type == "longrope":
		return math.Sqrt(1 + stretch/math.Log(r.Original))
	case r.MScale != 0 && r.MScaleAll != 0:
		return (1 + float64(0.1*r.MScale*stretch)) / (1 + float64(0.1*r.MScaleAll*stretch))
	}
	return 1 + float64(0.1*stretch)
}

// yarn keeps the pairs that turn more than BetaFast times in the original context,
// slows by Factor those that turn less than BetaSlow times, and blends between.
func (r *rope) yarn(pair int, period float32) float32 {
	pairTurning := func(times float64) float64 {
		return float64(r.size) * math.Log(r.Original/(times*2*math.Pi)) / (2 * math.Log(r.Theta))
	}
	low, high := pairTurning(cmp.Or(r.BetaFast, 32)), pairTurning(cmp.Or(r.BetaSlow, 1))
	if r.Truncate == nil || *r.Truncate {
		low, high = math.Floor(low), math.Ceil(high)
	}
	low, high = max(low, 0), min(high, float64(r.size-1))
	kept := 1 - min(max((float32(pair)-float32(low))/float32(cmp.Or(high-low, 0.001)), 0), 1)
	slowed := 1 / float32(float32(r.Factor)*period)
	return float32(slowed*(1-kept)) + float32(1/period*kept)
}

// llama3 slows the long waves by Factor, keeps the short ones and blends between.
// The conversions keep the compiler from fusing operations that torch rounds apart.
func (r *rope) llama3(freq float32) float32 {
	factor := float32(r.Factor)
	wavelength := float32(1 / freq * float32(2*math.Pi))
	switch {
	case wavelength < float32(r.Original/r.HighFactor):
		return freq
	case wavelength > float32(r.Original/r.LowFactor):
		return freq / factor
	}
	turns := float32(1 / wavelength * float32(r.Original))
	blend := (turns - float32(r.LowFactor)) / float32(r.HighFactor-r.LowFactor)
	return float32((1-blend)*freq)/factor + float32(blend*freq)
}
