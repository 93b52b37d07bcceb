package engine

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// loadWithText gives the tiny Llama's weights a SentencePiece tokenizer, and a template that opens a thinking block.
func loadWithText(t *testing.T) *Model {
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS("../testdata/reference/llama")); err != nil {
		t.Fatal(err)
	}
	vocab := `"<s>": 256, "▁": 257, "</s>": 258`
	for b := range 256 {
		vocab += fmt.Sprintf(`, "<0x%02X>": %[1]d`, b)
	}
	for name, content := range map[string]string{
		"tokenizer.json": `{"added_tokens": [{"id": 256, "content": "<s>", "special": true}], "pre_tokenizer": {"type": "Metaspace", "replacement": "▁"},
			"decoder": {"type": "Metaspace", "replacement": "▁"}, "model": {"byte_fallback": true, "vocab": {` + vocab + `}}}`,
		"tokenizer_config.json": `{"bos_token": "<s>", "add_bos_token": true}`,
		"chat_template.jinja":   `{{ messages[0].content }}|{{ strftime_now('%Y') }}|<think>`,
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	m, err := Load(t.Context(), dir, Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = m.Close() })
	return m
}

func TestPromptsAndRepliesKeepTheirSpaces(t *testing.T) {
	m := loadWithText(t)
	for _, c := range []struct {
		spec, prompt, reply string
		tokens              int
		note                string
	}{
		{`{prompt: Hi, reply: ok}`, " Hi|2025|<think>", "ok", 3, ""},
		{`{prompt: Hi, reply: ok, date: 2031-05-06}`, " Hi|2031|<think>", "ok", 3, ""},
		{`{prompt: Hi, reply: ok, tools: [{name: f}]}`, " Hi|2025|<think>", "ok", 3, "ignores tools"},
		{`{prompt: Hi, prefix: It, reply: " is"}`, " Hi|2025|<think>\n\n</think>\n\nIt", " is", 3, "closed before the prefix"},
		{`{raw: true, context: a, question: b, reply: " c"}`, "<s> ab", " c", 2, ""},
		{`{raw: true, prompt: a, reply: c}`, "<s> a", "c", 1, ""},
	} {
		job, err := m.Prepare(parse(t, c.spec))
		if err != nil {
			t.Fatal(err)
		}
		result, err := job.Run(t.Context(), RunOptions{})
		if err != nil {
			t.Fatal(err)
		}
		prompt, lane, notes := strings.Join(job.Plan().Pieces, ""), result.Lanes[0], strings.Join(result.Notes, "\n")
		if prompt != c.prompt || lane.Text != c.reply || len(lane.Tokens) != c.tokens || !strings.Contains(notes, c.note) || (notes == "") != (c.note == "") {
			t.Errorf("%s: %q was answered by %q in %d tokens, with the notes %q", c.spec, prompt, lane.Text, len(lane.Tokens), notes)
		}
	}
}
