package protocol

import "time"

// The routes of served policies. The first three follow OpenAI's API, errors included.
const (
	RouteModels          = "GET v1/models"
	RouteChatCompletions = "POST v1/chat/completions"
	RouteCompletions     = "POST v1/completions"

	// RouteServed gives []Served.
	RouteServed = "GET api/v1/served"
	// RouteClearFallback starts a name's audit afresh, so that its policy runs again.
	RouteClearFallback = "DELETE api/v1/served/{}/fallback"
)

// The states of a served name.
const (
	// ServedUncertified is a policy with no certificate, or with one that promises nothing.
	ServedUncertified = "uncertified"
	// ServedCertified is a certificate that is not audited, and ServedAudited one that is.
	ServedCertified = "certified"
	ServedAudited   = "audited"
	// ServedFallback is a certificate that the audit has withdrawn: the name runs the full cache.
	ServedFallback = "fallback"
)

// Served is a name that the operator has given to a policy or a certificate.
type Served struct {
	Name  string `json:"name"`
	Model string `json:"model"`
	// Policy is the label of what runs while the name has not fallen back.
	Policy string `json:"policy"`
	State  string `json:"state"`
	// Promise is the certificate's, and Fallback why the name runs the full cache.
	Promise  string `json:"promise,omitempty"`
	Fallback string `json:"fallback,omitempty"`
	// FellBack is when the audit fired.
	FellBack time.Time `json:"fell_back,omitzero"`

	// AuditShare is the share of requests that also run the full cache. Of the Audited,
	// so many Disagreed, where the certificate allows a share of Bound.
	AuditShare float64 `json:"audit_share"`
	Audited    int     `json:"audited"`
	Disagreed  int     `json:"disagreed"`
	Bound      float64 `json:"bound,omitempty"`
	// Evidence is the sequential test's level, at 1 or more of which it fires.
	Evidence float64 `json:"evidence"`
	// Disagreements links to the newest as experiments, if the operator keeps audited requests.
	Disagreements []Link `json:"disagreements,omitempty"`
}
