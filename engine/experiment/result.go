package experiment

// Result is the outcome of an experiment.
type Result struct {
	Model  string `json:"model"`
	Device string `json:"device"`
	// Weights is "q8" if the run used 8-bit weights.
	Weights string `json:"weights,omitempty"`
	// PromptTokens is the length of the first prompt, a question included.
	PromptTokens int `json:"prompt_tokens"`
	// ReplyGiven says that the lanes were fed Spec.Reply, and chose no token.
	ReplyGiven bool `json:"reply_given,omitempty"`
	// QuestionHidden says that eviction ran before the question was seen.
	QuestionHidden bool         `json:"question_hidden"`
	Lanes          []LaneResult `json:"lanes"`
	Recurrence     *Recurrence  `json:"recurrence,omitempty"`
	// Notes say what was ignored or changed in the input.
	Notes []string `json:"notes,omitempty"`
	// Stats may differ between runs of one spec; nothing else does on one device.
	Stats Stats `json:"stats"`
}

// Stats says what a run cost.
type Stats struct {
	FirstTokenSeconds float64 `json:"first_token_seconds"`
	Seconds           float64 `json:"seconds"`
	// WaitSeconds is the part of both spent waiting for memory.
	WaitSeconds float64 `json:"wait_seconds"`
	Waves       int     `json:"waves"`
	// PrefixTokens and PrefixBytes are what the prefix cache supplied.
	PrefixTokens int   `json:"prefix_tokens"`
	PrefixBytes  int64 `json:"prefix_bytes"`
}

// Why a reply ended.
const (
	// StopEOS is the model's own end token, or the end of a Spec.Reply.
	StopEOS = "eos"
	// StopLength is Spec.MaxTokens: the reply was cut off.
	StopLength = "length"
	// StopString is one of Spec.Stop.
	StopString = "stop"
	// StopLogged is the end of a logged turn.
	StopLogged = "logged"
)

// LaneResult is the outcome of one policy.
type LaneResult struct {
	LanePlan
	Tokens []int `json:"tokens"`
	// Logprobs are those of the tokens, before temperature.
	Logprobs []float32 `json:"logprobs"`
	Text     string    `json:"text"`
	// Stop is "eos", "length" or "stop". It is empty if a failure kept the lane from ending.
	// After "stop", Text ends before the stop string, and Tokens with the token that completed it.
	Stop string `json:"stop"`
	// ThinkingTokens counts the tokens in thinking blocks, their tags included.
	// ThinkingCut says that Spec.ThinkingBudget closed one.
	ThinkingTokens int  `json:"thinking_tokens,omitempty"`
	ThinkingCut    bool `json:"thinking_cut,omitempty"`
	// LoopAt is the step at which a generated reply began to repeat itself, as
	// LoopStart finds it, or nil.
	LoopAt *int `json:"loop_at,omitempty"`
	// Turns is set for a conversation.
	Turns []TurnResult `json:"turns,omitempty"`
	// Judged is set with Spec.Answer.
	Judged *Judgement `json:"judged,omitempty"`

	// Evicted counts entries over all heads.
	Evicted int `json:"evicted"`
	// FirstAffected is the first step whose token came from a cache that had lost
	// entries or been narrowed, or nil if there is none.
	FirstAffected *int `json:"first_affected"`
	// FirstExposed is the first step whose token the policy could have changed at any
	// budget, since its schedule had come round. It is nil if the lane ended before.
	FirstExposed *int `json:"first_exposed,omitempty"`
	// OverBudget says that protected entries kept the lane above its budget.
	OverBudget bool `json:"over_budget,omitempty"`
	// The bytes are the K and V pages that the lane refers to. The peak includes
	// the prefill; the mean is over steps, after each one's eviction.
	PeakBytes  int64 `json:"peak_bytes"`
	MeanBytes  int64 `json:"mean_bytes"`
	FinalBytes int64 `json:"final_bytes"`
	// MeanReadBytes, for a Sparse lane, is the most that a decode step reads of its cache, on the mean.
	MeanReadBytes int64 `json:"mean_read_bytes,omitempty"`
	// PeakSignalBytes and MeanSignalBytes are what the policy needs beside the pages.
	PeakSignalBytes int64 `json:"peak_signal_bytes"`
	MeanSignalBytes int64 `json:"mean_signal_bytes"`

	// FirstDivergence is the first step whose token differs from the full lane's.
	// It is nil if none does, or if there is no full lane and no Spec.Shadow.
	FirstDivergence *int `json:"first_divergence"`
	// Shadow and, after a divergence, Diagnosis are set with Spec.Shadow.
	Shadow    *ShadowMeans `json:"shadow,omitempty"`
	Diagnosis *Diagnosis   `json:"diagnosis,omitempty"`

	// KeptDigest is equal for lanes that end with the same positions in each head.
	KeptDigest string `json:"kept_digest"`
	// Kept, on request, is layer → KV head → ascending positions at the end.
	Kept [][][]int32 `json:"kept,omitempty"`
}

// Judgement is how a lane's last reply compares with Spec.Answer.
type Judgement struct {
	Scorer string `json:"scorer"`
	// Read is the part of the reply that the scorer took for its answer.
	Read string `json:"read"`
	// Score runs from 0, wrong, to 1, right.
	Score float64 `json:"score"`
}

// TurnResult is one reply of a conversation.
type TurnResult struct {
	// Step is the step of its first token.
	Step int `json:"step"`
	// PromptTokens is the length of the conversation before it.
	PromptTokens int    `json:"prompt_tokens"`
	Text         string `json:"text"`
	// Stop is "eos", "length", "stop", or "logged" for a reply that was fed.
	Stop string `json:"stop"`
	// Answer and AnswerStop are the lane's own reply in place of a logged one, with Spec.AnswerTurns.
	Answer     string `json:"answer,omitempty"`
	AnswerStop string `json:"answer_stop,omitempty"`
	// Loops says that the lane's own reply, or its Answer, fell into a loop.
	Loops bool `json:"loops,omitempty"`
	// AnswerExposed says that the policy's schedule came round before the Answer's last token.
	AnswerExposed bool `json:"answer_exposed,omitempty"`
}

// ShadowMeans averages Shadow over the full lane's steps.
type ShadowMeans struct {
	KL        float64 `json:"kl"`
	Agreement float64 `json:"agreement"`
	Lost      float64 `json:"lost"`
}

// Diagnosis shows what a lane was missing when it first diverged.
type Diagnosis struct {
	Step int      `json:"step"`
	Full []Choice `json:"full"`
	Lane []Choice `json:"lane"`
	// Spans are the evicted spans that the full cache attended to most, in that order.
	Spans []Span `json:"spans"`
}

// Span is the positions from Start up to, and without, End.
type Span struct {
	Start int    `json:"start"`
	End   int    `json:"end"`
	Text  string `json:"text"`
	// Lost is the share of the full cache's attention that fell on its evicted entries.
	Lost float64 `json:"lost"`
}

// Recurrence describes how the full cache's attention moved while decoding.
// Shares are of entries, pooled over all heads.
type Recurrence struct {
	// HeavyShare is the least share that draws 90% of a head's attention.
	HeavyShare float64 `json:"heavy_share"`
	// An entry is active at a step if its attention reaches Threshold.
	Threshold   float64 `json:"threshold"`
	ActiveShare float64 `json:"active_share"`
	// RecurringShare is the share that was active, lay idle, and was active again.
	RecurringShare float64 `json:"recurring_share"`
	// Gaps[g] counts the entries whose longest interval between two active steps is g.
	Gaps []int `json:"gaps"`
	// Window is the 80th percentile of those intervals, a window for the policy lazy.
	Window int `json:"window"`
	// Stricter repeats the two shares at 10 and at 100 times Threshold.
	Stricter []RecurrenceLevel `json:"stricter,omitempty"`
}

// RecurrenceLevel has the shares of a Recurrence at another threshold.
type RecurrenceLevel struct {
	Threshold      float64 `json:"threshold"`
	ActiveShare    float64 `json:"active_share"`
	RecurringShare float64 `json:"recurring_share"`
}
