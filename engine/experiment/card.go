package experiment

// Card describes a policy to people and to forms.
type Card struct {
	Name string `json:"name"`
	// Idea says in a sentence or two what the policy keeps.
	Idea string `json:"idea"`
	// Paper is the source, if there is one.
	Paper string `json:"paper,omitempty"`
	// When is the default schedule; it is empty for a policy that never evicts.
	When string `json:"when,omitempty"`
	// Options lists all that the policy takes, its own first.
	Options []Option `json:"options"`
	// Departs says where this implementation differs from the source.
	Departs string `json:"departs,omitempty"`
	// Fails says where the policy does badly.
	Fails string `json:"fails,omitempty"`
}

// Option describes one setting of a policy.
type Option struct {
	Name string `json:"name"`
	// Type is "int", "float", "bool", "choice", "text", "budget", "pins", "formulas",
	// "numbers" (named constants) or "profile" (the name of a file).
	Type string `json:"type"`
	// Default is the value, or a rule in terms of the budget B.
	Default string   `json:"default,omitempty"`
	Choices []string `json:"choices,omitempty"`
	// Min and Max bound a number; a Max of 0 sets no upper bound.
	Min  float64 `json:"min,omitempty"`
	Max  float64 `json:"max,omitempty"`
	Help string  `json:"help"`
	// Common marks an option that most policies share.
	Common bool `json:"common,omitempty"`
}
