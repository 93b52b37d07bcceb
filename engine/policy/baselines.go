package policy

import "kvlab/engine/experiment"

// The engine runs these two itself: neither scores anything.

var full = Definition{Kind: KeepsAll, Card: experiment.Card{
	Name:  "full",
	Idea:  "Keeps every entry: the reference for all other lanes. With cache: q8 or q4 it is the quantised cache that a policy must beat at equal bytes.",
	Fails: "Memory grows with every token.",
}}

var truncate = Definition{Kind: CutsPrompt, Card: experiment.Card{
	Name:    "truncate",
	When:    "prompt",
	Idea:    "Cuts the middle out of the prompt before the model reads it, keeping equal halves from both ends. It needs no support from the server, and it lowers the peak too.",
	Paper:   "The rule for over-long prompts in LongBench, arXiv 2308.14508",
	Departs: "A hidden question is never cut. Each turn of a conversation is cut afresh and read again.",
	Fails:   "Whatever stood in the middle was never seen.",
}}
