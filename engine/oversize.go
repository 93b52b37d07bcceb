package engine

import (
	"context"
	"slices"
	"strings"

	"kvlab/engine/experiment"
	"kvlab/engine/internal/chat"
)

// A long input is counted in chunks, so that one that is far too long is refused at a cost
// that follows the limit and not the input. Cutting a chunk off adds fewer than cutSlack tokens.
const (
	countFromBytes = 256 << 10
	countChunk     = 16 << 10
	cutSlack       = 16
)

// CheckLength refuses a spec whose input is far too long for its model, without the wait
// for the weights. It reads the config and the tokenizer only if the input is large. Prepare
// makes the same check, and an exact one. progress may be nil.
func CheckLength(ctx context.Context, spec experiment.Spec, progress func(experiment.Progress)) error {
	if !isLarge(inputTexts(spec)) {
		return nil
	}
	sizer, err := NewSizer(ctx, spec.Model, progress)
	if err != nil {
		return err
	}
	if _, err := sizer.LoadTokenizer(ctx, progress); err != nil {
		return err
	}
	return sizer.model.refuseOversize(spec)
}

func isLarge(texts []string) bool {
	size := 0
	for _, text := range texts {
		size += len(text)
	}
	return size >= countFromBytes
}

// refuseOversize refuses an input that is sure to be too long, before it is rendered or tokenized whole.
func (m *Model) refuseOversize(spec experiment.Spec) error {
	texts := inputTexts(spec)
	if !isLarge(texts) || m.tokenizer == nil {
		return nil
	}
	limit := m.config.Context
	if cutsPrompt(spec) {
		limit = max(limit, experiment.MaxPromptTokens)
	}
	switch {
	case !m.exceeds(texts, limit):
		return nil
	case limit > m.config.Context:
		return experiment.Invalidf("the input has more than %d tokens, which is the limit even for lanes that cut it; shorten it", limit)
	}
	return experiment.Invalidf("the input has more tokens than the model's context of %d; shorten it, "+
		"or cut it in every lane with truncate, without shadow or recurrence", limit)
}

// inputTexts is the parts of a spec that any template shows to the model.
func inputTexts(spec experiment.Spec) []string {
	texts := []string{spec.Prompt, spec.Context, spec.Question}
	for _, message := range slices.Concat(spec.Messages, spec.Turns) {
		content := message.Content
		if end := strings.LastIndex(content, chat.ThinkClose); end >= 0 && message.Role == "assistant" {
			content = content[end+len(chat.ThinkClose):]
		}
		texts = append(texts, content, string(message.ToolCalls))
	}
	for i := 0; i < len(texts) && !spec.Raw; i++ {
		texts[i] = strings.TrimSpace(texts[i])
	}
	return append(texts, spec.Prefix, spec.Reply, string(spec.Tools))
}

// exceeds reports whether texts surely have more tokens than limit. It stops counting once they do.
func (m *Model) exceeds(texts []string, limit int) bool {
	for _, text := range texts {
		for text != "" && limit >= 0 {
			n := min(len(text), countChunk)
			limit -= max(0, len(m.tokenizer.Continue(text[:n]).IDs)-cutSlack)
			text = text[n:]
		}
	}
	return limit < 0
}

// cutsPrompt reports whether every lane keeps its positions within the context, however long the prompt is.
func cutsPrompt(spec experiment.Spec) bool {
	lanes, err := resolveWithoutModel(spec)
	if err != nil || spec.Shadow || spec.Recurrence {
		return false
	}
	for _, lane := range lanes {
		if lane.Truncate == 0 && !lane.Renumbers() {
			return false
		}
	}
	return true
}
