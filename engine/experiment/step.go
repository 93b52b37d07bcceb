package experiment

// Progress reports on work that comes before or between steps.
type Progress struct {
	// Phase is "download" (counted in bytes), "paused" (by the hub), "load", "waiting" (for memory),
	// "prefill" (in tokens) or "wave" (in steps, while lanes run in turns).
	Phase string `json:"phase"`
	// Detail names the file or the wave.
	Detail string `json:"detail,omitempty"`
	Done   int64  `json:"done"`
	Total  int64  `json:"total"`
}

// Plan is what is known of a run before its first step.
type Plan struct {
	Model  string `json:"model"`
	Device string `json:"device"`
	// A head's index is layer*KVHeads + its number in the layer.
	Layers  int `json:"layers"`
	KVHeads int `json:"kv_heads"`
	// Windows has each layer's sliding window, 0 for one without. It is nil if no layer has one.
	Windows []int `json:"windows,omitempty"`
	// Prompt has the ids of the first prompt, and Pieces the text of each. A token
	// that ends inside a character has that character's bytes in a later piece.
	Prompt []int    `json:"prompt"`
	Pieces []string `json:"pieces"`
	// QuestionAt is the position where a hidden question starts, or 0.
	QuestionAt int `json:"question_at,omitempty"`
	// MaxSteps bounds the number of steps.
	MaxSteps int        `json:"max_steps"`
	Lanes    []LanePlan `json:"lanes"`
	// Full is the index of the lane that others are compared with, or -1 if it is hidden or absent.
	Full int `json:"full"`
	// Notes say what was ignored or changed in the input.
	Notes []string `json:"notes,omitempty"`
}

// LanePlan is a policy with its budget worked out.
type LanePlan struct {
	Policy string `json:"policy"`
	// Label is unique in the experiment.
	Label string `json:"label"`
	// Budget is in entries for each KV head, and 0 for a policy that keeps all.
	Budget int    `json:"budget"`
	When   string `json:"when,omitempty"`
	Cache  string `json:"cache"`
	// NarrowStart says that the prompt was read in that cache too, and not in the experiment's.
	NarrowStart bool `json:"narrow_start,omitempty"`
	// PerHead is set if heads or layers may keep different positions, which paged
	// servers cannot do.
	PerHead bool `json:"per_head,omitempty"`
	// Hindsight is set if the lane reads the future, and so cannot be deployed.
	Hindsight bool `json:"hindsight,omitempty"`
	// Sparse is set if the lane holds every entry, and its Budget limits only what a step reads.
	Sparse bool `json:"sparse,omitempty"`
	// Pinned lists the pinned positions, each range as [start, end).
	Pinned [][2]int `json:"pinned,omitempty"`
}

// Step is one token of every lane. Step 0 is the prefill.
type Step struct {
	Step  int        `json:"step"`
	Lanes []LaneStep `json:"lanes"`
	// Trace is set only on request, and is too large for a frame.
	Trace *Trace `json:"-"`
}

// LaneStep is one lane at one step, after that step's eviction.
type LaneStep struct {
	// Token is -1 once the lane has ended; the counts then stay as they were.
	Token int `json:"token"`
	// Text is valid UTF-8, and a lane's pieces join to its final text.
	Text    string   `json:"text"`
	Logprob float32  `json:"logprob"`
	Top     []Choice `json:"top,omitempty"`
	// Position is where Token will stand when it is fed.
	Position int `json:"position"`
	// Turn counts the replies before this one.
	Turn int `json:"turn,omitempty"`
	// Diverged is set at the lane's first divergence, and Last on its last token.
	Diverged bool `json:"diverged,omitempty"`
	Last     bool `json:"last,omitempty"`
	// Entries and Evicted, a running total, count over all heads.
	Entries int `json:"entries"`
	Evicted int `json:"evicted"`
	// Bytes is the K and V pages after the eviction, and PeakBytes their most in this step.
	Bytes       int64 `json:"bytes"`
	PeakBytes   int64 `json:"peak_bytes"`
	SignalBytes int64 `json:"signal_bytes"`
	// Shadow is set with Spec.Shadow for as long as the full lane runs.
	Shadow *Shadow `json:"shadow,omitempty"`
}

// Choice is a candidate for the next token.
type Choice struct {
	Token   int     `json:"token"`
	Text    string  `json:"text"`
	Logprob float32 `json:"logprob"`
}

// Shadow compares a policy with the full cache, both fed the full cache's tokens.
type Shadow struct {
	// KL is KL(full ‖ lane) in nats.
	KL float32 `json:"kl"`
	// Agree says whether both find the same token likeliest.
	Agree bool `json:"agree"`
	// Lost is the share of the full cache's attention on entries that the lane dropped.
	Lost float32 `json:"lost"`
}

// Trace is the detail of a step. The receiver may keep it.
type Trace struct {
	Lanes []LaneTrace
	// Attention is what the full lane's newest query gave each position, averaged
	// over all heads or those of a Watch. It is nil without a running full lane.
	Attention []float32
}

// LaneTrace is the detail of one lane's step.
type LaneTrace struct {
	// Evicted lists, for each head, the positions evicted in this step. It is nil if none was.
	Evicted [][]int32
	// Expired lists in the same way those that were freed as they lay outside a layer's
	// sliding window, which is no eviction.
	Expired [][]int32
	// Cut is the positions [start, end) that truncate removed from every head in this step,
	// if the run was asked to keep cuts apart. Otherwise they are among Evicted.
	Cut [2]int
	// Lost is Shadow.Lost for each head.
	Lost []float32
	// Fed is set when a later turn begins. It has the text of the tokens that were
	// prefilled from position FedAt on, in place of whatever stood there.
	Fed   []string
	FedAt int
	// Repeated counts the leading tokens of Fed that stood there already: the last
	// of the reply before, which was never fed, and any that are read again.
	Repeated int
	// Watched is set while some watched head holds the position of a Watch.
	Watched *Watched
}

// Watch picks heads, and a position in them, to follow through a run. A Layer or
// Head of -1 takes all, and a Position of -1 follows none.
type Watch struct {
	Position int `json:"position"`
	Layer    int `json:"layer"`
	Head     int `json:"head"`
}

// Watched is a position at one step, as means over the watched heads that hold it.
type Watched struct {
	Attention float32 `json:"attention"`
	// Scored says whether the policy had a score for it. Rank is the share of the
	// head's entries that score lower.
	Scored bool    `json:"scored"`
	Score  float32 `json:"score"`
	Rank   float32 `json:"rank"`
}
