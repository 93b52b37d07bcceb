package cli

import (
	"strings"
	"testing"
)

func TestRunSaysThatTheTemplateIgnoresTools(t *testing.T) {
	for _, format := range []string{"--json=false", "--json"} {
		status, stdout, stderr := command("{prompt: Hi, max_tokens: 1, tools: [{name: f}]}", "run", "-", "--model", tinyLlama, "--device", "cpu", format)
		if status != 0 || !strings.Contains(stdout, "ignores tools") {
			t.Errorf("%s: status %d\n%s%s", format, status, stdout, stderr)
		}
	}
}
