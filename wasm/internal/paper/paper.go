// Package paper has the pieces of a figure that is saved as SVG, on white.
package paper

import (
	"fmt"
	"strconv"
	"strings"

	"kvlab/wasm/internal/flow"
	"kvlab/wasm/internal/look"
	"kvlab/wasm/internal/ui"
)

// Font is safe in an attribute, and known to every program that reads SVG.
const Font = "Helvetica, Arial, sans-serif"

// SVG returns a file that shows content of the given size, with a margin around it.
func SVG(width, height int, content ...ui.Part) string {
	const margin = 12
	width, height = width+2*margin, height+2*margin
	return ui.El("svg", ui.Attr("xmlns", "http://www.w3.org/2000/svg"), ui.Attr("xmlns:xlink", "http://www.w3.org/1999/xlink"),
		Number("width", width), Number("height", height), ui.Attr("viewBox", fmt.Sprint("0 0 ", width, height)),
		ui.Attr("font-family", Font), Number("font-size", 12), Fill(look.Light.Text),
		Rect(0, 0, width, height, look.Light.Background), At(margin, margin, content...)).Markup()
}

// Titled puts a title and a line under it above a figure's SVG, which may be a chart library's.
func Titled(svg, title, line string) string {
	const margin, headHeight, letter = 12, 44, 7
	size := func(name string) (pixels int) {
		_, value, _ := strings.Cut(svg, " "+name+`="`)
		_, _ = fmt.Sscanf(value, "%d", &pixels) // every SVG here starts with its size
		return pixels
	}
	width := max(size("width")-2*margin, letter*flow.Width(title), letter*flow.Width(line))
	head := SVG(width, headHeight+size("height")-2*margin,
		Label(0, 12, "start", title, Number("font-size", 14), ui.Attr("font-weight", "bold")), Label(0, 30, "start", line, Fill(look.Light.Muted)))
	return fmt.Sprintf(`%s<g transform="translate(0 %d)">%s</g></svg>`, strings.TrimSuffix(head, "</svg>"), headHeight, svg)
}

// Number returns a numeric attribute.
func Number(name string, value int) ui.Part { return ui.Attr(name, strconv.Itoa(value)) }

// Fill returns the attribute that colours a shape or text.
func Fill(c look.Colour) ui.Part { return ui.Attr("fill", c.String()) }

// At moves content.
func At(x, y int, content ...ui.Part) *ui.Node {
	return ui.El("g", ui.Attr("transform", fmt.Sprintf("translate(%d %d)", x, y)), ui.Group(content))
}

// Rect returns a filled rectangle.
func Rect(x, y, width, height int, c look.Colour) *ui.Node {
	return ui.El("rect", Number("x", x), Number("y", y), Number("width", width), Number("height", height), Fill(c))
}

// Label returns text whose "start", "middle" or "end" lies at x, with its baseline at y.
func Label(x, y int, anchor, text string, more ...ui.Part) *ui.Node {
	return ui.El("text", Number("x", x), Number("y", y), ui.Attr("text-anchor", anchor), ui.Group(more), ui.Text(text))
}
