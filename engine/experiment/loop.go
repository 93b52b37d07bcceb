package experiment

// A loop is the same round of tokens, again and again. One that lasts to the end of a
// reply needs less proof than one that the reply left, as lists and tables repeat too.
const (
	longestRound               = 1024
	finalRounds, finalTokens   = 3, 12
	passedRounds, passedTokens = 5, 96
)

// LoopStart finds where a reply began to repeat itself: the index of the first token
// of the first round. A round has up to 1,024 tokens. It must come at least 3 times,
// over 12 tokens, if it lasts to the end, and otherwise 5 times, over 96 tokens.
func LoopStart(tokens []int) (start int, loops bool) {
	start = len(tokens)
	for round := 1; round <= min(longestRound, len(tokens)/finalRounds); round++ {
		start = min(start, firstLoop(tokens, round))
	}
	if start == len(tokens) {
		return 0, false
	}
	return start, true
}

// firstLoop is the start of the first loop whose rounds have the given length, or len(tokens).
func firstLoop(tokens []int, round int) int {
	from, enough := 0, max(passedRounds*round, passedTokens)
	for i := round; i < len(tokens); i++ {
		if tokens[i] != tokens[i-round] {
			from = i - round + 1
		} else if i+1-from >= enough {
			return from
		}
	}
	if len(tokens)-from >= max(finalRounds*round, finalTokens) {
		return from
	}
	return len(tokens)
}
