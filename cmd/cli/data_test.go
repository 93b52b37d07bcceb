package cli

import (
	"strings"
	"testing"
)

func TestDataRefusesWhatItDoesNotKnow(t *testing.T) {
	for args, want := range map[string]string{"data": "name one data set", "data gsm9k": `did you mean "gsm8k"`, "data gsm8k --from -": "SHA-256"} {
		var out strings.Builder
		if status := execute(t.Context(), strings.Fields(args), strings.NewReader("{}"), &out, &out); status != exitBadInput || !strings.Contains(out.String(), want) {
			t.Errorf("%s gives status %d and %q, want %q", args, status, out.String(), want)
		}
	}
}
