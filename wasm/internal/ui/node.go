// Package ui describes a page as a tree of plain values. Views build such trees, and
// package dom makes the browser match them. A tree has no way to hold markup, so
// text from users and models always stays text.
package ui

import (
	"fmt"
	"image"
	"strings"
)

// Node is an element, or text if it has no Tag.
type Node struct {
	Tag, Text, Class string
	// Key tells siblings apart, so that each keeps its element when they move.
	Key      string
	Attrs    []Attribute
	Handlers []Handler
	Children []*Node
	// Lazy, if set, supplies the only child.
	Lazy *Lazy
	// Picture fills a canvas, and Plot turns the element into a chart.
	Picture *Picture
	Plot    *Plot
}

// Part is anything that El takes. A nil Part adds nothing.
type Part interface{ addTo(*Node) }

// El returns an element. The selector is a tag with any classes: "p.note.error".
func El(selector string, parts ...Part) *Node {
	tag, classes, _ := strings.Cut(selector, ".")
	n := &Node{Tag: tag, Class: strings.ReplaceAll(classes, ".", " ")}
	Group(parts).addTo(n)
	return n
}

func (n *Node) addTo(parent *Node) {
	if n != nil {
		parent.Children = append(parent.Children, n)
	}
}

// Text returns a text node.
func Text(s string) *Node { return &Node{Text: s} }

// Textf returns a formatted text node.
func Textf(format string, args ...any) *Node { return Text(fmt.Sprintf(format, args...)) }

// Group is several parts as one.
type Group []Part

func (g Group) addTo(n *Node) {
	for _, p := range g {
		if p != nil {
			p.addTo(n)
		}
	}
}

// If returns the parts if the condition holds, and else nothing.
func If(condition bool, parts ...Part) Part {
	if !condition {
		return nil
	}
	return Group(parts)
}

// Class adds a class.
type Class string

func (c Class) addTo(n *Node) { n.Class = strings.TrimSpace(n.Class + " " + string(c)) }

// Key sets Node.Key.
type Key string

func (k Key) addTo(n *Node) { n.Key = string(k) }

// Attribute is an attribute, or one of the properties below.
type Attribute struct{ Name, Value string }

// Names of properties, which are set on the live element and not as attributes.
const (
	// Value is that of a control. A text control keeps what is being typed while it has the focus.
	Value = ".value"
	// Checked ticks a box, and Modal opens a dialog.
	Checked = ".checked"
	Modal   = ".modal"
	// Opened opens a details element when it appears. The user closes it.
	Opened = ".opened"
	// InView scrolls to an element when the attribute appears.
	InView = ".inView"
	// ScrollTop is in pixels.
	ScrollTop = ".scrollTop"
)

// Attr returns an attribute.
func Attr(name, value string) Attribute { return Attribute{name, value} }

func (a Attribute) addTo(n *Node) { n.Attrs = append(n.Attrs, a) }

// Lazy is a subtree that is built only when needed.
type Lazy struct {
	// Version is comparable, and the subtree is kept while it stays the same. With a
	// nil Version the subtree is rebuilt at once if it is in view, and else when the page is quiet.
	Version any
	Build   func() *Node
}

func (l *Lazy) addTo(n *Node) { n.Lazy = l }

// Picture is the content of a canvas, painted again when Version changes.
type Picture struct {
	Version any
	Paint   func() *image.RGBA
}

func (p *Picture) addTo(n *Node) { n.Picture = p }

// Plot is an ECharts chart, set again when Version changes.
type Plot struct {
	Version any
	// Options returns the chart's options as JSON, and Tip the tooltip of a point.
	Options func() []byte
	Tip     func(series int, x float64) *Node
}

func (p *Plot) addTo(n *Node) { n.Plot = p }
