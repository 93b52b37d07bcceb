package experiment

import (
	"fmt"
	"strings"
	"testing"
)

func TestAFencedFileReadsAsAPlainOne(t *testing.T) {
	for _, fenced := range []string{"```yaml\n" + clean + "```\n", "\n~~~\r\n" + clean + "~~~", "```JSON\n" + canonical(t, clean) + "\n```"} {
		if canonical(t, fenced) != canonical(t, clean) {
			t.Errorf("%q reads as %s", fenced, canonical(t, fenced))
		}
	}
}

func TestMistakesThatCannotBeSeenAreNamed(t *testing.T) {
	for data, want := range map[string]string{
		"```yaml\nprompt: a\nmax_token: 3\n```":                            "line 3: unknown key",
		"Here it is:\n\n```yaml\nprompt: a\n```\nEnjoy.":                   "line 3: a code fence",
		"prompt: Why?\nbudget: 8\npolicies:\n\t- full\n\t- h2o":            "line 4: this line is indented with a tab",
		"prompt: |\n  a\n  \tb\npolicies:\n\t- full":                       "line 5: this line is indented with a tab",
		"prompt: a\nmax_tokens: 3\n\tbudget: 8":                            "line 3",
		"prompt:\u00a0a":                                                   "line 1: a no-break space",
		"prompt: a\nmax_tokens:\u00a03\nbudget: 8":                         "line 2: a no-break space",
		"prompt:\u00a0a\nbudget: 8":                                        "line 1: a no-break space",
		"prompt: a\npolicies:\n\u00a0\u00a0- full":                         "line 3: a no-break space",
		"prompt: a\npolicies:\n  -\u00a0full":                              "line 3: a no-break space",
		"messages:\n  - role:\u00a0user\n    content:\u00a0Hi":             "line 2: a no-break space",
		"{prompt: a, seed:\u202f3}":                                        "line 1: a no-break space",
		"prompt: |\n  a\n  \ttabbed\n  note:\u00a0a\npolicies: [a, {b: c]": "not valid YAML",
	} {
		if _, err := Parse([]byte(data)); !IsInvalid(err) || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", data, err, want)
		}
	}
	for data, want := range map[string]string{"prompt: note:\u00a0a": "note:\u00a0a", "prompt: |-\n  note:\u00a0a\n  \tb": "note:\u00a0a\n\tb"} {
		if spec, err := Parse([]byte(data)); err != nil || spec.Prompt != want {
			t.Errorf("%q: got %q, %v", data, spec.Prompt, err)
		}
	}
}

func TestWhatWouldBeVastIsRefusedUnbuilt(t *testing.T) {
	aliases := "prompt: hi\ntemplate:\n  a0: &a0 [x,x,x,x,x,x,x,x,x]\n"
	for i := 1; i < 10; i++ {
		aliases += fmt.Sprintf("  a%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d,", i-1), 9))
	}
	for data, want := range map[string]string{
		aliases:                           "line 8: aliases expand the file",
		"prompt: a\ntemplate: &a {b: *a}": "aliases expand the file",
		"tokens: [" + strings.Repeat("7,", maxListedTokens) + "7]": "the limit is 1048576",
	} {
		var err error
		allocations := testing.AllocsPerRun(1, func() { _, err = Parse([]byte(data)) })
		if !IsInvalid(err) || !strings.Contains(err.Error(), want) || allocations > 5000 {
			t.Errorf("%.30q: got %v after %g allocations, want %s", data, err, allocations, want)
		}
	}
}
