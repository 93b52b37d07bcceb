// Package heat draws tiles as maps: as pixels for a canvas, as SVG, and as data.
package heat

import (
	"image"
	"math"

	"kvlab/server/protocol"
	"kvlab/wasm/internal/look"
	"kvlab/wasm/internal/sheet"
)

// Map is a tile with what is needed to read it.
type Map struct {
	Title string
	Tile  *protocol.Tile
	// X and Y name the axes.
	X, Y  string
	Scale Scale
	// Cells puts a gap around each cell.
	Cells bool
}

// Scale turns values into colours. NaN always takes the background.
type Scale struct {
	Name   string
	Colour func(t *look.Theme, value float64) look.Colour
	Format func(float64) string
	// Marks are the values that a key shows.
	Marks []float64
	// Hatch shows zero as evicted.
	Hatch bool
}

// Held is the scale of the share of heads that hold an entry. Its faintest tint is
// strong enough that a token kept by one head stands out from the evicted ones.
func Held(style look.Style) Scale {
	return Scale{
		Name: "share of heads holding", Format: look.Percent, Marks: []float64{0, 0.1, 0.5, 1}, Hatch: true,
		Colour: func(t *look.Theme, share float64) look.Colour {
			if style.Series == look.Ink { // a whole map of ink would outweigh the others
				return t.Background.Mix(t.Muted, 0.2+0.3*share)
			}
			return t.Background.Mix(style.Colour(t), 0.22+0.53*share)
		},
	}
}

// Kept is the scale of a lane's entries. It is pale, since most policies give all heads the same number.
func Kept(style look.Style, most float64) Scale {
	s := Linear("entries kept", most, look.Number)
	s.Colour = func(t *look.Theme, v float64) look.Colour {
		return t.Background.Mix(style.Colour(t), 0.05+0.4*v/most)
	}
	return s
}

// Attention is the log scale of attention weights.
func Attention(name string) Scale {
	return Scale{Name: name, Format: look.Number, Marks: []float64{1e-4, 1e-3, 1e-2, 0.1, 1}, Colour: (*look.Theme).Attention}
}

// Linear is a scale from 0 to most.
func Linear(name string, most float64, format func(float64) string) Scale {
	s := Scale{Name: name, Format: format, Marks: []float64{0, most / 2, most}}
	if most > 1 {
		s.Marks[1] = math.Floor(most / 2) // counts
	}
	s.Colour = func(t *look.Theme, v float64) look.Colour { return t.Along(v / max(most, 1e-9)) }
	return s
}

// Steps is a scale from step 0 to the last. It skips the pale end of the ramp, where step 0 would pass for no step.
func Steps(name string, last int) Scale {
	s := Linear(name, float64(last), look.Number)
	s.Colour = func(t *look.Theme, v float64) look.Colour { return t.Along(0.3 + 0.7*v/float64(max(last, 1))) }
	return s
}

// Paint draws the map. A tile no larger than the picture loses no cell.
func (m Map) Paint(t *look.Theme, width, height int) *image.RGBA {
	return m.paint(t, width, height, 1)
}

// paint hatches with lines so many pixels wide.
func (m Map) paint(t *look.Theme, width, height, pen int) *image.RGBA {
	img := image.NewRGBA(image.Rect(0, 0, max(width, 1), max(height, 1)))
	if m.Tile == nil || len(m.Tile.Values) == 0 {
		return img
	}
	colours, hatch := make([]look.Colour, m.Tile.Width), t.Background.Mix(t.Muted, 0.35)
	gaps := m.Cells && width >= 5*m.Tile.Width && height >= 5*m.Tile.Height
	for y, last := 0, -1; y < height; y++ {
		row := y * m.Tile.Height / height
		fresh := row != last
		last = row
		if fresh {
			m.colourRow(t, row, colours)
		}
		for x := range width {
			column := x * m.Tile.Width / width
			c := colours[column]
			if gaps && (fresh || (x+1)*m.Tile.Width/width != column) {
				c = t.Background
			} else if m.Scale.Hatch && (x+y)%(6*pen) < pen && m.Tile.At(column, row) == 0 {
				c = hatch
			}
			img.SetRGBA(x, y, c.Pixel())
		}
	}
	return img
}

func (m Map) colourRow(t *look.Theme, row int, colours []look.Colour) {
	for column := range colours {
		switch v := m.Tile.At(column, row); {
		case column > 0 && v == m.Tile.At(column-1, row):
			colours[column] = colours[column-1]
		case math.IsNaN(float64(v)) && m.Cells:
			colours[column] = t.Surface
		case math.IsNaN(float64(v)) || v == 0 && m.Scale.Hatch:
			colours[column] = t.Background
		default:
			colours[column] = m.Scale.Colour(t, float64(v))
		}
	}
}

// At returns the units and the value at a point of the map, each side of which runs from 0 to 1.
func (m Map) At(x, y float64) (unitX, unitY int, value float64) {
	pick := func(share float64, n int) int { return min(max(int(share*float64(n)), 0), n-1) }
	t := m.Tile
	unitX, unitY = pick(x, t.X1-t.X0), pick(y, t.Y1-t.Y0)
	return t.X0 + unitX, t.Y0 + unitY, float64(t.At(pick(x, t.Width), pick(y, t.Height)))
}

// Data lists the cells that have a value. A pooled cell is named by its first unit.
func Data(maps []Map) *sheet.Table {
	table := &sheet.Table{}
	first := func(cell, cells, units int) int { return (cell*units + cells - 1) / cells }
	for _, m := range maps {
		table.Header = []string{"map", m.X, m.Y, "measure", "value"}
		t := m.Tile
		for i, v := range t.Values {
			if !math.IsNaN(float64(v)) {
				x, y := t.X0+first(i%t.Width, t.Width, t.X1-t.X0), t.Y0+first(i/t.Width, t.Height, t.Y1-t.Y0)
				table.Add(sheet.Text(m.Title), sheet.Datum(x), sheet.Datum(y), sheet.Text(m.Scale.Name), sheet.Datum(v))
			}
		}
	}
	return table
}

// Transpose returns a tile with its rows as columns. It passes nil through.
func Transpose(t *protocol.Tile) *protocol.Tile {
	if t == nil {
		return nil
	}
	out := &protocol.Tile{Width: t.Height, Height: t.Width, X0: t.Y0, X1: t.Y1, Y0: t.X0, Y1: t.X1}
	for column := range t.Width {
		for row := range t.Height {
			out.Values = append(out.Values, t.At(column, row))
		}
	}
	return out
}
