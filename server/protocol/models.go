package protocol

// The routes that help to choose a model.
const (
	// RouteModelChoices gives []Model: those of Info, and if any hub id is allowed, those in the cache.
	RouteModelChoices = "GET api/v1/models"
	// RouteModelFacts gives the ModelFacts of the query key model. It downloads the model's config at most.
	RouteModelFacts = "GET api/v1/models/facts"
)

// ModelFacts is what a model's config says of its size.
type ModelFacts struct {
	Model
	Parameters int64 `json:"parameters"`
	// WeightBytes is the size of the weights, to download and in memory. With weights: q8
	// they take about a byte for each parameter in memory, and the download is the same.
	WeightBytes int64 `json:"weight_bytes"`
	Context     int   `json:"context"`
	// Loaded says that its own weights are in memory already.
	Loaded bool `json:"loaded,omitempty"`
	// FreeBytes is the device's free memory, or 0 if that is not known.
	FreeBytes int64 `json:"free_bytes,omitempty"`
}

// Forecast is the Report of a TypeRun with DryRun. With Download it has no figures.
type Forecast struct {
	Model
	PromptTokens int `json:"prompt_tokens,omitempty"`
	Lanes        int `json:"lanes,omitempty"`
	// Steps and Seconds hold if no reply ends early. Seconds scales up a short trial, so long contexts take longer.
	Steps   int     `json:"steps,omitempty"`
	Seconds float64 `json:"seconds,omitempty"`
	// CacheBytes is the most cache that the run takes.
	CacheBytes int64 `json:"cache_bytes,omitempty"`
}
