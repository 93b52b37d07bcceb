// Package prose turns Markdown into a ui tree. A notebook may come from anyone, so HTML
// in it stays text, only web and mail addresses become links, and no image is fetched.
package prose

import (
	"html"
	"net/url"
	"strconv"
	"strings"

	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	extended "github.com/yuin/goldmark/extension/ast"
	"github.com/yuin/goldmark/parser"
	"github.com/yuin/goldmark/text"
	"github.com/yuin/goldmark/util"

	"kvlab/wasm/internal/ui"
)

// maxDepth bounds nesting; what lies deeper shows as an ellipsis.
const maxDepth = 64

var markdown = parser.NewParser(
	parser.WithBlockParsers(parser.DefaultBlockParsers()...),
	parser.WithInlineParsers(parser.DefaultInlineParsers()...),
	parser.WithInlineParsers(util.Prioritized(extension.NewStrikethroughParser(), 500)),
	parser.WithParagraphTransformers(parser.DefaultParagraphTransformers()...),
	parser.WithParagraphTransformers(util.Prioritized(extension.NewTableParagraphTransformer(), 200)),
	parser.WithASTTransformers(util.Prioritized(extension.NewTableASTTransformer(), 0)),
)

var plainTags = map[ast.NodeKind]string{
	ast.KindParagraph: "p", ast.KindBlockquote: "blockquote", ast.KindListItem: "li", ast.KindThematicBreak: "hr",
	ast.KindCodeSpan: "code", extended.KindStrikethrough: "del",
	extended.KindTable: "table", extended.KindTableHeader: "tr", extended.KindTableRow: "tr",
}

// Render returns the blocks of a Markdown text. notebookURL gives the address of a
// notebook that the text links to, or "" if the reader cannot open it.
func Render(markdownText string, notebookURL func(name string) string) ui.Part {
	s := source{[]byte(markdownText), notebookURL}
	return s.children(markdown.Parse(text.NewReader(s.bytes)), 0)
}

type source struct {
	bytes       []byte
	notebookURL func(name string) string
}

func (s source) children(parent ast.Node, depth int) ui.Part {
	if depth > maxDepth {
		return ui.Text("…")
	}
	var parts ui.Group
	for n := parent.FirstChild(); n != nil; n = n.NextSibling() {
		parts = append(parts, s.node(n, s.children(n, depth+1)))
	}
	return parts
}

func (s source) node(node ast.Node, content ui.Part) ui.Part {
	switch n := node.(type) {
	case *ast.Text:
		return s.text(n)
	case *ast.Heading:
		return ui.El("h"+strconv.Itoa(n.Level), content)
	case *ast.Emphasis:
		return ui.El([]string{"em", "strong"}[min(n.Level, 2)-1], content)
	case *ast.List:
		if n.IsOrdered() {
			return ui.El("ol", ui.Attr("start", strconv.Itoa(n.Start)), content)
		}
		return ui.El("ul", content)
	case *ast.CodeBlock, *ast.FencedCodeBlock:
		return ui.El("pre", ui.Text(string(n.Lines().Value(s.bytes))))
	case *ast.HTMLBlock:
		return s.htmlBlock(n)
	case *ast.RawHTML:
		return ui.Text(string(n.Segments.Value(s.bytes)))
	case *ast.Link:
		return s.link(unescape(n.Destination), content)
	case *ast.Image:
		return s.link(unescape(n.Destination), ui.Group{ui.Text("Image: "), content})
	case *ast.AutoLink:
		return s.autoLink(n)
	case *extended.TableCell:
		tag := "td."
		if n.Parent().Kind() == extended.KindTableHeader {
			tag = "th."
		}
		return ui.El(tag+n.Alignment.String(), content)
	}
	if tag, ok := plainTags[node.Kind()]; ok {
		return ui.El(tag, content)
	}
	return content
}

func (s source) text(n *ast.Text) ui.Part {
	value := string(n.Value(s.bytes))
	if !n.IsRaw() {
		value = unescape(n.Value(s.bytes))
	}
	if n.SoftLineBreak() {
		value += "\n"
	}
	return ui.Group{ui.Text(value), ui.If(n.HardLineBreak(), ui.El("br"))}
}

func (s source) htmlBlock(n *ast.HTMLBlock) ui.Part {
	value := string(n.Lines().Value(s.bytes))
	if n.HasClosure() {
		value += string(n.ClosureLine.Value(s.bytes))
	}
	if n.HTMLBlockType == ast.HTMLBlockType2 { // a comment; text after it still shows
		_, value, _ = strings.Cut(value, "-->")
	}
	return ui.If(strings.TrimSpace(value) != "", ui.El("p", ui.Text(value)))
}

func (s source) autoLink(n *ast.AutoLink) ui.Part {
	address := string(n.URL(s.bytes))
	if n.AutoLinkType == ast.AutoLinkEmail {
		address = "mailto:" + address
	}
	return s.link(address, ui.Text(string(n.Label(s.bytes))))
}

func unescape(value []byte) string {
	return html.UnescapeString(string(util.UnescapePunctuations(value)))
}

// link also follows "name.md" to the notebook of that name.
func (s source) link(address string, content ui.Part) ui.Part {
	switch scheme, _, absolute := strings.Cut(strings.ToLower(address), ":"); {
	case absolute && (scheme == "https" || scheme == "http" || scheme == "mailto"):
		return ui.El("a", ui.Attr("href", address), ui.Attr("rel", "noopener noreferrer"), ui.Attr("target", "_blank"), content)
	case notebookName(address) == "":
		return ui.Group{content, ui.Text(" (" + address + ")")}
	}
	if href := s.notebookURL(notebookName(address)); href != "" {
		return ui.El("a.notebook", ui.Attr("href", href), content)
	}
	return ui.Group{content, ui.Text(" (a notebook that is not shared here)")}
}

// notebookName reads an address such as "./my%20notes.md#part". It gives "" unless that is a notebook in the same folder.
func notebookName(address string) string {
	path, _, _ := strings.Cut(strings.TrimPrefix(address, "./"), "#")
	name, err := url.PathUnescape(path)
	if err != nil || !strings.HasSuffix(name, ".md") || strings.ContainsAny(name, ":/") {
		return ""
	}
	return name
}
