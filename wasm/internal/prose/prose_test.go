package prose

import (
	"strings"
	"testing"

	"kvlab/wasm/internal/ui"
)

func markup(source string) string {
	return strings.TrimSuffix(strings.TrimPrefix(ui.El("div", Render(source, func(name string) string { return "#notebook=" + name })).Markup(), "<div>"), "</div>")
}

func TestRender(t *testing.T) {
	for source, want := range map[string]string{
		"## A *b* `c&amp;` &amp;":    "<h2>A <em>b</em> <code>c&amp;amp;</code> &amp;</h2>",
		"3. a\n4. ~~b~~":             `<ol start="3"><li>a</li><li><del>b</del></li></ol>`,
		"a|b\n-|-:\n1|2":             `<table><tr><th class="none">a</th><th class="right">b</th></tr><tr><td class="none">1</td><td class="right">2</td></tr></table>`,
		"[a](needle.md)":             `<p><a class="notebook" href="#notebook=needle.md">a</a></p>`,
		"![a](https://b.test/c)":     `<p><a href="https://b.test/c" rel="noopener noreferrer" target="_blank">Image: a</a></p>`,
		"[a](JavaScript&#58;b)":      "<p>a (JavaScript:b)</p>",
		"[a](data:text/html,b.md)":   "<p>a (data:text/html,b.md)</p>",
		"<script>a</script>":         "<p>&lt;script&gt;a&lt;/script&gt;</p>",
		"a <img src=x onerror=b>":    "<p>a &lt;img src=x onerror=b&gt;</p>",
		"<!-- a note to oneself -->": "",
	} {
		if got := markup(source); got != want {
			t.Errorf("%q gives %s, want %s", source, got, want)
		}
	}
}

func TestNestingIsBounded(t *testing.T) {
	if got := markup(strings.Repeat(">", 500) + " a"); strings.Count(got, "<blockquote>") > maxDepth+1 || !strings.Contains(got, "…") {
		t.Errorf("got %.200s", got)
	}
}
