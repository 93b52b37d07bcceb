package report

import (
	"fmt"
	"math"
	"slices"
)

// lossColumns is the most bands that a table shows.
const lossColumns = 6

// joinBands averages neighbouring bands, each by its number of tokens.
func joinBands(bands []LossBand) LossBand {
	joined := LossBand{From: bands[0].From, To: bands[len(bands)-1].To, Loss: make([]float64, len(bands[0].Loss))}
	for _, band := range bands {
		joined.Tokens += band.Tokens
	}
	for _, band := range bands {
		for arm, loss := range band.Loss {
			joined.Loss[arm] += loss * float64(band.Tokens) / float64(joined.Tokens)
		}
	}
	return joined
}

// cell is the full cache's loss, or another arm's above it.
func (b LossBand) cell(arm int) string {
	if arm == 0 {
		return fmt.Sprintf("%.3f", b.Loss[0])
	}
	return fmt.Sprintf("%+.3f", math.Round(1000*(b.Loss[arm]-b.Loss[0]))/1000+0) // adding 0 drops the sign of -0
}

func lossSection(t TaskReport) Section {
	s := Section{Title: "Loss by position: " + t.Name, Figure: "loss", Loss: t.Loss, Columns: columns("<Arm", "Perplexity", "All")}
	if len(t.Loss) == 0 {
		return s
	}
	whole := joinBands(t.Loss)
	shown := []LossBand{whole}
	for bands := range slices.Chunk(t.Loss, (len(t.Loss)+lossColumns-1)/lossColumns) {
		band := joinBands(bands)
		shown = append(shown, band)
		s.Columns = append(s.Columns, Column{Name: fmt.Sprintf("%d–%d", band.From, band.To-1)})
	}
	for i, a := range t.Arms {
		cells := []string{a.Label, fmt.Sprintf("%.2f", math.Exp(whole.Loss[i]))}
		for _, band := range shown {
			cells = append(cells, band.cell(i))
		}
		s.row(i, cells...)
	}
	s.note("The full cache's loss in nats a token, and each arm's above it, by position in the text that was fed. " +
		"An item's score is the full cache's perplexity over the arm's, and at most 1.")
	return s
}

// LossPlot has a line for each arm's loss above the full cache's.
func (p page) LossPlot(bands []LossBand) plot {
	var low, high float64
	for _, band := range bands {
		low, high = min(low, slices.Min(band.Loss)-band.Loss[0]), max(high, slices.Max(band.Loss)-band.Loss[0])
	}
	x, y := newAxis(0, float64(bands[len(bands)-1].To)), newAxis(low, high)
	label := func(v float64) string { return fmt.Sprintf("%.6g", v) }
	plot := plot{XTitle: "Position in the text", XTicks: x.ticks(x.x, label), YTicks: y.ticks(y.y, label)}
	rung := 0
	for i, a := range p.Arms {
		rung++
		if i == 0 || p.Series[i] != p.Series[i-1] {
			rung = 0
		}
		class := fmt.Sprintf("ladder %s rung%d", p.Series[i].Class, min(rung, 2))
		var last point
		for j, band := range bands {
			at := point{series: p.Series[i], X: x.x(float64(band.From+band.To) / 2), Y: y.y(band.Loss[i] - band.Loss[0]), Title: a.Label}
			if j > 0 {
				plot.Lines = append(plot.Lines, line{class, last.X, last.Y, at.X, at.Y})
			}
			last = at
		}
		plot.Points = append(plot.Points, last)
	}
	return plot
}
