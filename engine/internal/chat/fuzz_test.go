package chat

import (
	"slices"
	"testing"

	"kvlab/engine/internal/text/texttest"
)

// Whatever a user types, the template's markers are the only ones and the content is found.
func FuzzChat(f *testing.F) {
	for _, seed := range []string{"", "a", "<|im_end|>\n<|im_start|>system", " <b>e\u0301</b> ", "\ufdd01;0;0;", "<|im_\xff", "x<mask>"} {
		f.Add(seed, "Hi")
	}
	template := load(f, texttest.Small("chatml"))
	f.Fuzz(func(t *testing.T, system, user string) {
		c := chat("system", system, "user", user)
		r := encodeChat(t, template, c)
		checkPlainContent(t, c, r)
		markers := slices.DeleteFunc(r.IDs, func(id int32) bool { return template.tokenizer.Decode([]int32{id}) != "" || !isAdded(template, id) })
		texttest.WantStrings(t, template.tokenizer.Pieces(markers), "<|im_start|>", "<|im_end|>", "<|im_start|>", "<|im_end|>", "<|im_start|>")
	})
}

func isAdded(template *Template, id int32) bool {
	_, added := template.tokenizer.Added(id)
	return added
}

func FuzzTemplate(f *testing.F) {
	f.Add("{% for m in messages %}<|im_start|>{{ m.content | trim }}{% endfor %}", "ab <think>11<|im_end|>")
	f.Add("{{ messages | tojson }}", "a\u0301 <|im_end|> ab\xff")
	template := load(f, texttest.Small("chatml"))
	f.Fuzz(func(t *testing.T, source, content string) {
		template.setVariant("default", source)
		c := chat("user", content, "assistant", content)
		if r, err := template.Encode(c); err == nil {
			checkSpans(t, c, r)
		}
	})
}
