package notebooks

import (
	"bytes"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"testing"

	"kvlab/engine/experiment"
)

const bom = "\uFEFF"

// ticks lets the cases below stand in raw strings.
func ticks(s string) string { return strings.ReplaceAll(s, "'", "`") }

const sample = `<!-- kvlab notebook 1 -->

# Title

Some prose.

'''experiment
prompt: Hi
'''

<!-- cell -->
More.

<!-- cell -->

Apart.
~~~ Study
tasks: [needle]
~~~
`

func parse(t *testing.T, text string) *Notebook {
	t.Helper()
	n, err := Parse([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return n
}

func outline(n *Notebook) string {
	var parts []string
	for _, c := range n.Cells {
		parts = append(parts, fmt.Sprintf("%s@%d %q", c.Kind, c.Line, c.Source))
	}
	return strings.Join(parts, "; ")
}

const sampleOutline = `prose@3 "# Title\n\nSome prose."; experiment@8 "prompt: Hi"; prose@12 "More."; prose@16 "Apart."; study@18 "tasks: [needle]"`

var parseCases = []struct{ name, text, want string }{
	{"sample", sample, sampleOutline},
	{"BOM and CRLF", bom + strings.ReplaceAll(sample, "\n", "\r\n"), sampleOutline},
	{"no last line end", strings.TrimSuffix(sample, "\n"), sampleOutline},
	{"empty", "", ""},
	{"other code is prose", "'''go\nx\n'''\n", `prose@1 "'''go\nx\n'''"`},
	{"a longer fence quotes a cell", "''''\n'''experiment\n'''\n''''", `prose@1 "''''\n'''experiment\n'''\n''''"`},
	{"indented", "  '''experiment\n  a:\n    b\n  '''\n", `experiment@2 "a:\n  b"`},
	{"unclosed block", "'''experiment\na: 1\n'''experiment\nb: 2\n'''\n", `experiment@2 "a: 1"; experiment@4 "b: 2"`},
	{"unclosed code in prose", "'''go\nx\n\n'''experiment\nb: 2\n'''\n", `prose@1 "'''go\nx"; experiment@5 "b: 2"`},
}

func TestParse(t *testing.T) {
	for _, c := range parseCases {
		t.Run(c.name, func(t *testing.T) {
			n := parse(t, ticks(c.text))
			if got := outline(n); got != ticks(c.want) {
				t.Errorf("cells are\n%s, want\n%s", got, ticks(c.want))
			}
			if got := string(n.Bytes()); got != ticks(c.text) {
				t.Errorf("wrote %q", got)
			}
		})
	}
}

func TestParseRefuses(t *testing.T) {
	for text, want := range map[string]string{
		"<!-- kvlab notebook 2 -->\n":                    "version 2",
		"# A\r```experiment\r```\r":                      "carriage return",
		"\xff\xfe#\x00":                                  "UTF-8",
		strings.Repeat("a\n"+breakLine+"\n", MaxCells+1): "1000 cells",
		strings.Repeat(" ", MaxBytes+1):                  "32 MiB",
	} {
		if _, err := Parse([]byte(text)); !experiment.IsInvalid(err) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want bad input that names %q", err, want)
		}
	}
}

func TestBrokenBlockSpoilsOnlyItsCell(t *testing.T) {
	n := parse(t, ticks("'''experiment\nprompt: a\nbudgit: 3\n'''\n'''experiment\nprompt: b\n'''experiment\nprompt: c\n'''\n"))
	for i, want := range []string{`line 3: unknown key "budgit"`, "line 5: this experiment block is never closed"} {
		if _, err := n.Cells[i].Spec(); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("cell %d: got %v, want %s", i, err, want)
		}
	}
	if spec, err := n.Cells[2].Spec(); err != nil || spec.Prompt != "c" {
		t.Errorf("the sound cell gives %q, %v", spec.Prompt, err)
	}
}

func TestEditChangesOnlyItsLines(t *testing.T) {
	text := bom + strings.ReplaceAll(ticks(sample), "\n", "\r\n")
	n := parse(t, text)
	n.Cells[1].Source = "prompt: Ho\nraw: true"
	if got, want := string(n.Bytes()), strings.Replace(text, "Hi", "Ho\r\nraw: true", 1); got != want {
		t.Errorf("wrote %q, want %q", got, want)
	}
}

func TestCellsSurviveWriting(t *testing.T) {
	n := parse(t, strings.TrimSuffix(ticks(sample), "\n"))
	slices.Reverse(n.Cells)
	n.Cells = append(n.Cells, n.Cells[1], Cell{Kind: Experiment, Source: ticks("prompt: \"\n'''\n'''study\n\"")})
	back := parse(t, string(n.Bytes()))
	if !slices.EqualFunc(n.Cells, back.Cells, func(a, b Cell) bool { return a.Kind == b.Kind && a.Source == b.Source }) {
		t.Errorf("wrote %s\nread  %s", outline(n), outline(back))
	}
}

func TestTitleSkipsCode(t *testing.T) {
	if got := parse(t, ticks("'''sh\n# comment\n'''\n# Real \n")).Title(); got != "Real" {
		t.Errorf("title is %q", got)
	}
}

func TestShippedNotebooksParse(t *testing.T) {
	names, _ := fs.Glob(Shipped(), "*.md")
	if !slices.Contains(names, Tour) {
		t.Fatalf("no tour among %v", names)
	}
	for _, name := range names {
		data, _ := fs.ReadFile(Shipped(), name)
		n := parse(t, string(data))
		if n.Title() == "" {
			t.Errorf("%s has no title", name)
		}
		for _, c := range n.Cells {
			if _, err := c.Spec(); c.Kind == Experiment && err != nil {
				t.Errorf("%s: %v", name, err)
			}
		}
	}
}

func blocks(n *Notebook) (sources []string) {
	for _, c := range n.Cells {
		if c.Kind != Prose {
			sources = append(sources, strings.TrimRight(c.Source, "\n"))
		}
	}
	return sources
}

func FuzzParse(f *testing.F) {
	for _, c := range parseCases {
		f.Add([]byte(ticks(c.text)))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		n, err := Parse(data)
		if err != nil {
			return
		}
		if got := n.Bytes(); !bytes.Equal(got, data) {
			t.Fatalf("wrote %q", got)
		}
		slices.Reverse(n.Cells)
		if back := parse(t, string(n.Bytes())); !slices.Equal(blocks(back), blocks(n)) {
			t.Fatalf("moving cells turned blocks %q into %q", blocks(n), blocks(back))
		}
	})
}
