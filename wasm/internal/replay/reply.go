package replay

import (
	"slices"
	"strings"

	"kvlab/server/protocol"
)

const thinkOpen, thinkClose = "<think>", "</think>"

// foldSign stands for a folded block of thinking.
const foldSign = " … "

// The values of Cursor.Thinking.
const (
	// foldAtRest folds thinking once the run has ended, until a step is chosen.
	foldAtRest = iota
	foldNever
	foldAlways
)

// Token is a token that a lane generated, or was Fed in a later turn.
type Token struct {
	Text           string
	Position, Step int
	// Replaced is the step at which a later turn took its position, or 0.
	Replaced int
	Fed      bool
	// Thinking is set after a block's opening tag, up to and with its closing one.
	Thinking bool
	// Fold is set on the sign that stands for a block's tokens.
	Fold bool
}

// transcript is a lane's text after the first prompt.
type transcript struct {
	Tokens []Token
	// TurnSteps has the first step of each reply but the first.
	TurnSteps []int
	// Thought says that some token is Thinking, and StillThinking that the newest block is open.
	Thought, StillThinking bool

	// tail is the end of the text if that may be the start of a tag.
	tail string
	// folded is the text with a sign for each block of thinking.
	folded []foldedToken
	// turns are those that began so far, and longest the most positions that were fed at once.
	turns   []protocol.Turn
	longest int
}

// foldedToken shows a token, with another text if it has one.
type foldedToken struct {
	index int
	text  string
}

// beginReply takes the pieces that lead up to a reply, whose last may open a block for it.
func (t *transcript) beginReply(pieces []string) {
	const mostPieces = 16
	end := strings.Join(pieces[max(0, len(pieces)-mostPieces):], "")
	t.StillThinking, t.tail = strings.HasSuffix(strings.TrimSpace(end), thinkOpen), ""
}

func (t *transcript) feed(turn protocol.Turn) {
	for i := len(t.Tokens) - 1; i >= 0 && (t.Tokens[i].Position >= turn.At || t.Tokens[i].Replaced > 0); i-- {
		if t.Tokens[i].Replaced == 0 {
			t.Tokens[i].Replaced = turn.Step
		}
	}
	for i, piece := range turn.Pieces {
		t.folded = append(t.folded, foldedToken{index: len(t.Tokens)})
		t.Tokens = append(t.Tokens, Token{Text: piece, Position: turn.At + i, Step: turn.Step, Fed: true})
	}
	t.turns, t.TurnSteps = append(t.turns, turn), append(t.TurnSteps, turn.Step)
	t.beginReply(turn.Pieces)
}

func (t *transcript) write(token Token) {
	index := len(t.Tokens)
	token.Thinking = t.StillThinking
	afterTag := t.followTags(token.Text)
	if !token.Thinking {
		t.folded = append(t.folded, foldedToken{index: index})
	} else if index == 0 || !t.Tokens[index-1].Thinking {
		t.folded = append(t.folded, foldedToken{index, foldSign})
	}
	if token.Thinking && !t.StillThinking {
		t.folded = append(t.folded, foldedToken{index, thinkClose + afterTag})
	}
	t.Tokens = append(t.Tokens, token)
	t.Thought, t.longest = t.Thought || token.Thinking, max(t.longest, token.Position)
}

// followTags enters and leaves blocks, and returns the text after the last tag.
func (t *transcript) followTags(text string) (rest string) {
	rest = t.tail + text
	for {
		awaited := thinkOpen
		if t.StillThinking {
			awaited = thinkClose
		}
		_, after, found := strings.Cut(rest, awaited)
		if !found {
			break
		}
		t.StillThinking, rest = !t.StillThinking, after
	}
	t.tail = ""
	if at := strings.LastIndexByte(rest, '<'); at >= 0 && len(rest)-at < len(thinkClose) {
		t.tail = rest[at:]
	}
	return rest
}

// Text counts the tokens, with thinking folded or not, and gives each.
func (t *transcript) Text(folded bool) (count int, token func(i int) Token) {
	if !folded {
		return len(t.Tokens), func(i int) Token { return t.Tokens[i] }
	}
	return len(t.folded), func(i int) Token {
		f := t.folded[i]
		shown := t.Tokens[f.index]
		if f.text != "" {
			shown.Text, shown.Fold = f.text, f.text == foldSign
		}
		return shown
	}
}

// PromptReplaced is the step at which a later turn took a position of the first prompt, or 0.
func (t *transcript) PromptReplaced(position int) int {
	for _, turn := range t.turns {
		if turn.At <= position {
			return turn.Step
		}
	}
	return 0
}

// Written returns the token that the lane wrote at a position: the latest by a step, or else the first after it.
func (t *transcript) Written(position, step int) (token Token, found bool) {
	for _, candidate := range t.Tokens {
		if candidate.Position == position && (!found || candidate.Step <= step) {
			token, found = candidate, true
		}
	}
	return token, found && !token.Fed
}

// OpensReply reports whether a step's token is the first of a reply.
func (t *transcript) OpensReply(step int) bool {
	return step == 0 || slices.Contains(t.TurnSteps, step)
}

// LastReply is the text of the newest reply.
func (t *transcript) LastReply() string {
	first := len(t.Tokens)
	for first > 0 && !t.Tokens[first-1].Fed {
		first--
	}
	var text strings.Builder
	for _, token := range t.Tokens[first:] {
		text.WriteString(token.Text)
	}
	return text.String()
}

// AfterThinking is what a reply says once its last block of thinking has closed.
func AfterThinking(reply string) string {
	if at := strings.LastIndex(reply, thinkClose); at >= 0 {
		reply = reply[at+len(thinkClose):]
	}
	reply, _, _ = strings.Cut(reply, thinkOpen)
	return strings.TrimSpace(reply)
}

// Thought reports whether any lane has a block of thinking.
func (r *Run) Thought() bool {
	return slices.ContainsFunc(r.Lanes, func(l *Lane) bool { return l.Thought })
}

// Folded reports whether the texts hide thinking.
func (r *Run) Folded() bool {
	atRest := !r.Running() && r.Cursor.Step == None
	return r.Thought() && (r.Cursor.Thinking == foldAlways || r.Cursor.Thinking == foldAtRest && atRest)
}

// Fold hides or shows thinking.
func (r *Run) Fold(folded bool) {
	r.Cursor.Thinking = foldNever
	if folded {
		r.Cursor.Thinking = foldAlways
	}
}
