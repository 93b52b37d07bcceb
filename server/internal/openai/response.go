package openai

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"net/http"
	"time"
)

// Response is a whole answer, or one chunk of a stream.
type Response struct {
	ID      string   `json:"id"`
	Object  string   `json:"object"`
	Created int64    `json:"created"`
	Model   string   `json:"model"`
	Choices []Choice `json:"choices"`
	Usage   *Usage   `json:"usage,omitempty"`
	// Ran is kvlab's addition.
	Ran *Ran `json:"kvlab,omitempty"`
}

// Ran says which cache served a request.
type Ran struct {
	// Policy is the label of the policy, and Budget its entries for each KV head on the first prompt.
	Policy string `json:"policy"`
	Budget int    `json:"budget"`
	// Certified says that the policy ran under the settings of a certificate that still stands.
	Certified bool `json:"certified"`
	// Fallback is why the full cache ran in place of the policy asked for.
	Fallback string `json:"fallback,omitempty"`
	// Notes has what else the client should know, such as input that the model's template ignored.
	Notes []string `json:"notes,omitempty"`
}

// Usage counts a request's tokens, and the bytes of K and V of all its choices.
type Usage struct {
	PromptTokens     int `json:"prompt_tokens"`
	CompletionTokens int `json:"completion_tokens"`
	TotalTokens      int `json:"total_tokens"`
	Prompt           struct {
		CachedTokens int `json:"cached_tokens"`
	} `json:"prompt_tokens_details"`
	Completion struct {
		ReasoningTokens int `json:"reasoning_tokens"`
	} `json:"completion_tokens_details"`
	// HeldBytes is the cache at the reply's end, and SavedBytes what the full cache would then
	// hold beyond that. PeakBytes includes the prefill.
	HeldBytes  int64 `json:"cache_bytes_held"`
	SavedBytes int64 `json:"cache_bytes_saved"`
	PeakBytes  int64 `json:"cache_bytes_peak"`
}

// NewResponse starts the answer to a request, with no choices.
func NewResponse(r *Request) Response {
	prefix, object := "cmpl-", "text_completion"
	if r.Chat {
		prefix, object = "chatcmpl-", "chat.completion"
	}
	if r.Chat && r.Stream {
		object += ".chunk"
	}
	return Response{ID: prefix + rand.Text(), Object: object, Created: time.Now().Unix(), Model: r.Model, Choices: []Choice{}}
}

// Model is an item of the list of models.
type Model struct {
	ID      string `json:"id"`
	Object  string `json:"object"`
	Created int64  `json:"created"`
	OwnedBy string `json:"owned_by"`
}

// NewModel describes a name that clients may give as model.
func NewModel(name string, since time.Time) Model {
	return Model{ID: name, Object: "model", Created: since.Unix(), OwnedBy: "kvlab"}
}

// ErrorBody words a refusal. Its cause may name the parameter at fault.
func ErrorBody(status int, code, message string, cause error) []byte {
	kind := "invalid_request_error"
	switch {
	case status == http.StatusTooManyRequests:
		kind = "rate_limit_error"
	case status >= http.StatusInternalServerError:
		kind = "server_error"
	}
	var param any
	if p, ok := errors.AsType[*ParamError](cause); ok {
		param = p.Param
	}
	switch {
	case status == http.StatusUnauthorized:
		code = "invalid_api_key"
	case status == http.StatusNotFound && param == "model":
		code = "model_not_found"
	}
	body, _ := json.Marshal(map[string]any{"error": map[string]any{"message": message, "type": kind, "param": param, "code": code}}) // all is text
	return body
}
