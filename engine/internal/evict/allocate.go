package evict

import (
	"math"
	"slices"

	"kvlab/engine/backend"
	"kvlab/engine/internal/cache"
	"kvlab/engine/internal/resolve"
)

// headsOf lists the heads of some layers.
func (p *Blueprint) headsOf(layers []int) []int {
	n := p.Env.Config.KVHeads
	heads := make([]int, 0, len(layers)*n)
	for _, layer := range layers {
		for k := range n {
			heads = append(heads, layer*n+k)
		}
	}
	return heads
}

// holdTooMuch reports whether the heads of some layers are above a stage's budget on their mean.
func (l *Lane) holdTooMuch(s *stage, v *View, layers []int) bool {
	n := l.Env.Config.KVHeads
	var entries, pages int
	for _, layer := range layers {
		for head := layer * n; head < (layer+1)*n; head++ {
			entries += len(v.Cache.Sorted(head))
			pages += cache.Pages(len(v.Cache.Sorted(head)))
		}
	}
	allowed := s.Budget * n * len(layers)
	return entries > allowed || s.InPages && pages*backend.PageSize > allowed
}

// pooled reports whether a layer can use the slots that a window leaves empty in another.
func (s *stage) pooled() bool { return s.Method == resolve.Model || s.Weights != nil }

// mustEvict reports whether a stage that fires has anything to do.
func (l *Lane) mustEvict(s *stage, v *View) bool {
	switch {
	case s.Below != nil:
		return true
	case s.Method == resolve.Uniform:
		return slices.ContainsFunc(l.headsOf(s.Layers), func(head int) bool { return len(v.Cache.Sorted(head)) > s.Budget })
	case !s.pooled() && l.Env.Config.Windowed() && v.rotary(v.Fed) > s.Budget:
		return true
	}
	return l.holdTooMuch(s, v, s.Layers)
}

// overBudget reports whether a stage that has just fired has left too much.
func (l *Lane) overBudget(s *stage, v *View) bool {
	if s.Method != resolve.Uniform || !l.Env.Config.Windowed() {
		return l.holdTooMuch(s, v, s.Layers)
	}
	return slices.ContainsFunc(s.Layers, func(layer int) bool { return l.holdTooMuch(s, v, []int{layer}) })
}

// headBudgets gives the entries of each head of the model. Where heads compete it is their mean.
func (l *Lane) headBudgets(s *stage, v *View) []int {
	budgets := slices.Repeat([]int{s.Budget}, l.heads())
	var shares []int
	switch {
	case s.Method == resolve.Pyramid:
		shares = l.pyramidBudgets(s, v)
	case s.Weights != nil:
		shares = l.weightedBudgets(s, v)
	default:
		return budgets
	}
	for i, head := range l.headsOf(s.Layers) {
		budgets[head] = shares[i]
	}
	return budgets
}

// reserved is the entries of a head that the protections may need, with the room that whole blocks may leave unused.
func (s *stage) reserved(protected resolve.Spans, fed int) int {
	return s.Recent + s.Fixed(protected).Before(fed).Count() + s.Block - 1
}

// pyramidBudgets has an item for each head of the stage.
func (l *Lane) pyramidBudgets(s *stage, v *View) (budgets []int) {
	reserved := s.reserved(l.pins, v.Fed)
	least := max(reserved, s.Block) // leaves at least one entry
	layers := pyramid(len(s.Layers), s.Budget, reserved, least, v.Fed-(v.Cut[1]-v.Cut[0]), s.Beta)
	if s.InPages {
		claims := make([]claim, len(layers))
		for i, entries := range layers {
			claims[i] = claim{weight: float64(entries), least: least, most: s.Budget * len(layers)}
		}
		layers = apportionPages(s.Budget*len(layers), claims)
	}
	for _, entries := range layers {
		budgets = append(budgets, slices.Repeat([]int{entries}, l.Env.Config.KVHeads)...)
	}
	return budgets
}

// pyramid gives each layer's entries for a head, once so many tokens have been seen.
func pyramid(layers, budget, reserved, least, seen int, beta float64) []int {
	budgets := slices.Repeat([]int{budget}, layers)
	free := budget - reserved
	if layers == 1 || free <= 0 || seen < 2*free {
		return budgets
	}
	low := max(int(math.Floor(float64(free)/beta)), least-reserved)
	high := min(2*free-low, seen-reserved)
	low = 2*free - high
	if high < least-reserved { // so little has been seen that the line would rise
		return budgets
	}

	// The budgets fall in a straight line from high to low. Rounding down leaves a few
	// entries over, which go to the largest remainders, ties to the lower layer.
	steps, spare := layers-1, layers*free
	remainders, order := make([]int, layers), make([]int, layers)
	for l := range budgets {
		scaled := high*steps - l*(high-low)
		budgets[l], remainders[l], order[l] = reserved+scaled/steps, scaled%steps, l
		spare -= scaled / steps
	}
	slices.SortStableFunc(order, func(a, b int) int { return remainders[b] - remainders[a] })
	for _, l := range order[:spare] {
		budgets[l]++
	}
	return budgets
}

// weightedBudgets has an item for each head of the stage. What a head cannot use goes to the others.
func (l *Lane) weightedBudgets(s *stage, v *View) []int {
	least := min(s.Budget, max(s.reserved(l.protected(s), v.Fed), s.Block, s.sure(s.Budget)))
	heads := l.headsOf(s.Layers)
	claims := make([]claim, len(heads))
	for i, head := range heads {
		held := len(v.Cache.Sorted(head))
		claims[i] = claim{weight: s.Weights[head], least: min(least, held), most: held}
	}
	if s.InPages {
		return apportionPages(s.Budget*len(heads), claims)
	}
	return apportion(s.Budget*len(heads), claims)
}

// sure is the part of a mean budget that each head keeps whatever the others score.
func (s *stage) sure(budget int) int { return max(1, int(s.Safeguard*float64(budget)+1e-9)) }

// claim is one party's stake in a total.
type claim struct {
	weight      float64
	least, most int
}

// apportion divides a total in proportion to weights, within each claim's bounds. It
// spends as much as the bounds allow, and a tie goes to the earlier claim.
func apportion(total int, claims []claim) []int {
	// Claims without weight get what no other can use.
	const negligible = 1e-9
	heaviest := math.SmallestNonzeroFloat64
	for _, c := range claims {
		heaviest = max(heaviest, c.weight)
	}
	// at gives the shares at a rate, which is the share of the heaviest claim.
	at := func(rate float64, shares []int) (sum int) {
		for i, c := range claims {
			exact := rate * max(c.weight/heaviest, negligible)
			shares[i] = max(c.least, int(min(math.Round(exact), float64(c.most))))
			sum += shares[i]
		}
		return sum
	}
	shares, larger := make([]int, len(claims)), make([]int, len(claims))
	fits, tooHigh := 0.0, float64(total+1)/negligible
	for middle := tooHigh / 2; fits < middle && middle < tooHigh && tooHigh > negligible; middle = (fits + tooHigh) / 2 {
		if at(middle, shares) <= total {
			fits = middle
		} else {
			tooHigh = middle
		}
	}
	spare := total - at(fits, shares)
	at(tooHigh, larger)
	for i := range shares {
		more := max(0, min(spare, larger[i]-shares[i]))
		shares[i], spare = shares[i]+more, spare-more
	}
	return shares
}

// apportionPages is apportion in whole pages. All its numbers count entries.
func apportionPages(total int, claims []claim) []int {
	for i, c := range claims {
		claims[i].least, claims[i].most = cache.Pages(c.least), cache.Pages(c.most)
	}
	shares := apportion(total/backend.PageSize, claims)
	for i := range shares {
		shares[i] *= backend.PageSize
	}
	return shares
}
