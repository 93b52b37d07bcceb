package policy

import (
	"math"
	"slices"

	"kvlab/engine/backend"
	"kvlab/engine/experiment"
	"kvlab/engine/policy/column"
)

const (
	lloydRounds = 4
	// rounding is the share of a key's squared length within which distances count as
	// equal. The two members of a pair are equally near its centre, and repeated tokens
	// can have one key, so without it the device's last bits would choose what stays.
	rounding = 1e-5
)

var kmeans = Definition{
	Card: experiment.Card{
		Name: "kmeans",
		When: "prompt",
		Idea: "Clusters the unprotected keys, with their rotation undone, into as many clusters as there are free slots, and keeps the member nearest each centre. " +
			"It removes near-duplicates, as overlapping retrieved chunks produce.",
		Options: []option{{Name: "recent", Default: "32"}},
		Departs: "No paper defines it, though some popular accounts call it SnapKV. It starts from seeded k-means++ and runs four rounds.",
		Fails:   "One kept member draws less attention than its whole cluster did, and tokens that look alike but say different things, such as digits, are merged.",
	},
	New: Fixed(Scorer{Needs: UnrotatedKeys, Score: scoreClusters}),
}

// scoreClusters gives each cluster's representative the cluster's size. The rest score
// below 1, by their distance, so that spare slots go to the least redundant.
func scoreClusters(h *Head, score []float32) {
	c := clustering{dim: h.HeadSize}
	var entries []int
	for i, protected := range h.Protected {
		if !protected {
			entries, c.points = append(entries, i), append(c.points, h.Key(i)...)
		}
	}
	clear(score)
	k := min(len(entries), h.Budget-(len(score)-len(entries)))
	if k <= 0 {
		return
	}
	c.seed(k, h.Seed)
	for range lloydRounds {
		c.moveCentres()
		if !c.assign() {
			break
		}
	}
	nearest, size := slices.Repeat([]int{-1}, k), make([]int, k)
	for p, cluster := range c.cluster {
		size[cluster]++
		if best := nearest[cluster]; best < 0 || c.distance[p] <= c.distance[best]+c.slack(p)+c.slack(best) {
			nearest[cluster] = p
		}
		score[entries[p]] = 0.5 * c.distance[p] / (1 + c.distance[p])
	}
	for cluster, p := range nearest {
		if p >= 0 {
			score[entries[p]] = float32(size[cluster])
		}
	}
}

type clustering struct {
	dim             int
	points, centres []float32
	// For each point: its cluster, and its squared length and distance from the centre.
	cluster          []int
	square, distance []float32
}

func (c *clustering) row(rows []float32, i int) []float32 { return rows[i*c.dim : (i+1)*c.dim] }

func (c *clustering) slack(p int) float32 { return rounding * c.square[p] }

// settle makes a point's squared distance 0 if rounding explains it.
func (c *clustering) settle(p int, d float32) float32 {
	if d <= c.slack(p) {
		return 0
	}
	return d
}

func (c *clustering) squares(rows []float32) []float32 {
	out := make([]float32, len(rows)/c.dim)
	for i := range out {
		column.Dots(out[i:i+1], c.row(rows, i), c.row(rows, i))
	}
	return out
}

// seed draws each centre with a chance that grows with its squared distance from those before.
func (c *clustering) seed(k int, key uint64) {
	c.square = c.squares(c.points)
	n := len(c.square)
	c.cluster, c.distance = make([]int, n), slices.Repeat([]float32{math.MaxFloat32}, n)
	dots := make([]float32, n)
	for cluster := range k {
		total := 0.0
		for _, d := range c.distance {
			total += float64(d)
		}
		pick, left := 0, total*backend.Uniform(key, int32(cluster))
		for ; pick < n-1; pick++ {
			left -= float64(c.distance[pick])
			if left < 0 {
				break
			}
		}
		c.centres = append(c.centres, c.row(c.points, pick)...)
		column.Dots(dots, c.row(c.points, pick), c.points)
		for p, dot := range dots {
			if d := c.settle(p, c.square[p]+c.square[pick]-2*dot); d < c.distance[p] {
				c.cluster[p], c.distance[p] = cluster, d
			}
		}
	}
}

func (c *clustering) moveCentres() {
	size := make([]float32, len(c.centres)/c.dim)
	for p, cluster := range c.cluster {
		size[cluster]++
		centre := c.row(c.centres, cluster)
		for i, v := range c.row(c.points, p) {
			centre[i] += (v - centre[i]) / size[cluster]
		}
	}
}

// assign gives each point to its nearest centre, and reports whether any moved.
func (c *clustering) assign() (moved bool) {
	squares := c.squares(c.centres)
	dots := make([]float32, len(squares))
	for p := range c.cluster {
		column.Dots(dots, c.row(c.points, p), c.centres)
		best, least, slack := 0, float32(math.MaxFloat32), c.slack(p)
		for cluster, dot := range dots {
			if d := squares[cluster] - 2*dot; d < least-slack {
				best, least = cluster, d
			}
		}
		moved = moved || best != c.cluster[p]
		c.cluster[p], c.distance[p] = best, c.settle(p, least+c.square[p])
	}
	return moved
}
