package tune

import (
	"math"
	"math/rand/v2"
	"slices"

	"gonum.org/v1/gonum/mat"
	"gonum.org/v1/gonum/optimize"
)

// population is the candidates of one generation, which run as lanes of one experiment.
const population = 12

func (s space) ranges() (n int) {
	for _, a := range s.axes {
		if a.Choices == nil {
			n++
		}
	}
	return n
}

func (s space) defaultMethod() string {
	if s.ranges() <= 2 && s.gridSize(3) <= 64 {
		return methodGrid
	}
	return methodCMAES
}

func (s space) defaultCandidates(method string) int {
	if method == methodGrid {
		return min(max(16*s.ranges(), s.gridSize(3), 2), maxCandidates)
	}
	return 5 * population
}

// gridSize counts the points of a grid with n values in each range, but not far past maxCandidates.
func (s space) gridSize(n int) int {
	size := 1
	for _, a := range s.axes {
		size = min(size*len(a.values(n)), maxCandidates+1)
	}
	return size
}

// grid gives the finest grid of at most so many points.
func (s space) grid(most int) []point {
	n := 2
	for n < most && s.gridSize(n+1) <= most {
		n++
	}
	points := []point{nil}
	for _, a := range s.axes {
		var longer []point
		for _, p := range points {
			for _, value := range a.values(n) {
				longer = append(longer, append(slices.Clone(p), value))
			}
		}
		points = longer
	}
	return points
}

// folded maps any coordinates into the space, by reflecting them at 0 and 1.
func (s space) folded(x []float64) (p point) {
	for i, a := range s.axes {
		p = append(p, a.at(math.Abs(math.Remainder(x[i], 2))))
	}
	return p
}

// evolve runs CMA-ES from the start. cost gets a whole generation at once, and gives each point's cost.
func (s space) evolve(generations int, seed int64, cost func([]point) ([]float64, error)) error {
	const spread = 0.3 // of the first generation, as a share of each range
	n := len(s.axes)
	start, variances := make([]float64, n), mat.NewDiagDense(n, nil)
	for i, a := range s.axes {
		start[i] = a.startShare()
		variances.SetDiag(i, spread*spread)
	}
	method := &optimize.CmaEsChol{
		Population: population, InitCholesky: &mat.Cholesky{}, StopLogDet: math.NaN(), Src: rand.NewPCG(uint64(seed), 0),
	}
	method.InitCholesky.Factorize(variances)

	// The optimiser asks for each point from a goroutine of its own, and they are gathered here.
	type question struct {
		x      []float64
		answer chan float64
	}
	questions, enough, ended := make(chan question), make(chan struct{}), make(chan struct{})
	defer close(enough)
	problem := optimize.Problem{Func: func(x []float64) float64 {
		q := question{slices.Clone(x), make(chan float64, 1)}
		select {
		case questions <- q:
		case <-enough:
		}
		select {
		case answer := <-q.answer:
			return answer
		case <-enough:
			return 0
		}
	}}
	go func() {
		// One generation more than is answered, so that the limit never cuts one short.
		settings := &optimize.Settings{Concurrent: population, FuncEvaluations: (generations + 1) * population, Converger: optimize.NeverTerminate{}}
		_, _ = optimize.Minimize(problem, start, settings, method) // the caller has seen every point, and picks the best
		close(ended)
	}()
	for range generations {
		asked := make([]question, population)
		for i := range asked {
			select {
			case asked[i] = <-questions:
			case <-ended:
				return nil // the distribution has collapsed, and has nothing new to offer
			}
		}
		slices.SortFunc(asked, func(a, b question) int { return slices.Compare(a.x, b.x) })
		points := make([]point, population)
		for i, q := range asked {
			points[i] = s.folded(q.x)
		}
		costs, err := cost(points)
		if err != nil {
			return err
		}
		for i, q := range asked {
			q.answer <- costs[i]
		}
	}
	return nil
}
