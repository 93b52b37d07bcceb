package server

import (
	"fmt"
	"io"
	"net/http"
	"testing"

	"kvlab/internal/synthetic"
	"kvlab/server/protocol"
)

// openLikeAPage requests what a page needs to draw a recording that is too large for
// its ledgers, and counts the bytes on the wire.
func openLikeAPage(l *lab, link string, shape synthetic.Shape) (fetched int64) {
	views := []string{"/views/outline", "/views/attention?width=1200&height=300", "/views/kept?lane=2", "/views/lost?lane=2"}
	for lane := range shape.Lanes {
		views = append(views, fmt.Sprintf("/views/retention?lane=%d&width=1200&height=200", lane))
	}
	for _, view := range views {
		r := must(http.NewRequest(http.MethodGet, l.URL+"/api/v1/runs/"+link+view, nil))(l.t)
		r.Header.Set("Accept-Encoding", "gzip")
		response := must(l.HTTP.Do(r))(l.t)
		fetched += must(io.Copy(io.Discard, response.Body))(l.t)
		_ = response.Body.Close()
		if response.StatusCode != http.StatusOK {
			l.t.Fatalf("%s: %s", view, response.Status)
		}
	}
	return fetched
}

func BenchmarkOpenRecording(b *testing.B) {
	for name, shape := range map[string]synthetic.Shape{"usual": synthetic.Usual, "largest": synthetic.Largest} {
		b.Run(name, func(b *testing.B) {
			data := b.TempDir()
			link := must(synthetic.Store(data, shape))(b)
			l := newLab(b, Options{Data: data})
			var fetched int64
			for b.Loop() {
				fetched = openLikeAPage(l, link, shape)
			}
			b.ReportMetric(float64(fetched)/1e6, "MB-fetched")
			b.ReportMetric(float64(must(l.Read(b.Context(), link))(b).Bytes)/1e6, "MB-stored")
		})
	}
}

func TestNeedleStaysVisibleZoomedOut(t *testing.T) {
	shape, data := synthetic.Shape{Positions: 128000, Steps: 40, Layers: 2, KVHeads: 2, Lanes: 2}, t.TempDir()
	link := must(synthetic.Store(data, shape))(t)
	l := newLab(t, Options{Data: data})
	for name, want := range map[string]float32{protocol.ViewRetention: 1, protocol.ViewAttention: 0.25} {
		v := protocol.NewView(name, 1)
		v.Width, v.Height = 390, 10
		tile := must(l.Tile(t.Context(), link, v))(t)
		column := shape.Needle() * tile.Width / tile.X1
		if got, beside := tile.At(column, 9), tile.At(column+2, 9); got != want || !(beside < 0.001) || len(tile.Values) != 3900 {
			t.Errorf("%s is %g at the needle and %g beside it", name, got, beside)
		}
	}
}
