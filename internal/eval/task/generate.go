package task

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"

	"kvlab/engine/experiment"
)

const defaultItems, defaultLength = 100, 512

type generator struct {
	build func(d *draw) Item
	// settings are those that it reads beside seed and length.
	settings []string
	defaults Spec
}

var (
	depths         = []int{0, 25, 50, 75, 100}
	needleSettings = []string{"depth", "filler", "value", "digits", "keys", "values", "queries"}
)

var generators = map[string]generator{
	"needle":            {needle, needleSettings, Spec{Depth: depths, Keys: 1, Values: 1, Queries: 1}},
	"needle_multikey":   {needle, needleSettings, Spec{Depth: depths, Keys: 4, Values: 1, Queries: 1}},
	"needle_multivalue": {needle, needleSettings, Spec{Depth: depths, Keys: 1, Values: 4, Queries: 1}},
	"needle_multiquery": {needle, needleSettings, Spec{Depth: depths, Keys: 4, Values: 1, Queries: 4}},
	"tracking":          {tracking, []string{"filler", "digits", "hops", "chains"}, Spec{Hops: 3, Chains: 1}},
	"common_words":      {commonWords, []string{"queries"}, Spec{Queries: 5}},
	"frequent_words":    {frequentWords, []string{"queries"}, Spec{Queries: 3}},
	"chunks":            {chunks, []string{"digits", "keys", "copies"}, Spec{Keys: 3, Copies: 3}},
	"conversation":      {conversation, []string{"digits", "keys", "queries"}, Spec{Keys: 3, Queries: 2}},
	"relay":             {relay, []string{"filler", "hops", "chains", "order"}, Spec{Hops: 8, Chains: 1, Filler: "noise"}},
}

func (s Spec) withDefaults(d Spec) Spec {
	if len(s.Length) == 0 {
		s.Length = []int{defaultLength}
	}
	if len(s.Depth) == 0 {
		s.Depth = d.Depth
	}
	s.Items, s.Digits = cmp.Or(s.Items, defaultItems), cmp.Or(s.Digits, 6)
	if s.Keys == 0 && d.Keys > 0 {
		s.Keys = max(d.Keys, s.Queries)
	}
	if s.Queries == 0 {
		s.Queries = min(d.Queries, cmp.Or(s.Keys, d.Queries))
	}
	s.Values, s.Copies, s.Filler = cmp.Or(s.Values, d.Values), cmp.Or(s.Copies, d.Copies), cmp.Or(s.Filler, d.Filler)
	s.Hops, s.Chains = cmp.Or(s.Hops, d.Hops), cmp.Or(s.Chains, d.Chains)
	return s
}

// generate seeds each item by its id, which names its length, its depth and its
// number among those. So more items, lengths or depths leave the others as they are.
func (s Spec) generate(env Env, emit func(Item) bool) error {
	if env.Count == nil {
		return errors.New("a generated task needs the model's tokenizer")
	}
	g := generators[s.kind()]
	s = s.withDefaults(g.defaults)
	cells := len(s.Length) * max(1, len(s.Depth))
	for i := range s.Items {
		length, depth := s.Length[i%len(s.Length)], 0
		id, tags := fmt.Sprintf("s%d-l%d", s.Seed, length), map[string]string{TagLength: strconv.Itoa(length)}
		if len(s.Depth) > 0 {
			depth = s.Depth[i%cells/len(s.Length)]
			id, tags[TagDepth] = fmt.Sprintf("%s-d%d", id, depth), strconv.Itoa(depth)
		}
		id = fmt.Sprintf("%s-%d", id, i/cells)
		it, err := fit(length, env, func(fill int) Item { return g.build(newDraw(s, id, depth, fill)) })
		if err != nil {
			return err
		}
		it.ID = id
		for key, value := range tags {
			it.tag(key, value)
		}
		if !emit(it) {
			break
		}
	}
	return nil
}

// fit finds an amount of filler that brings the item within 1% of the length, or as
// near as whole units allow, and never above it. Tokens grow almost in step with
// filler, so interpolation needs few counts.
func fit(length int, env Env, build func(fill int) Item) (Item, error) {
	best := build(0)
	least := env.Count(best.Text())
	if least > length {
		if env.Rough {
			return best, nil
		}
		return Item{}, experiment.Invalidf("length %d is below the %d tokens that an item needs with no filler; raise length, or ask for less", length, least)
	}
	low, lowTokens, high := 0, least, length+1
	for fill := 1 + (length-least)/32; low+1 < high && lowTokens < length-length/100; {
		it := build(fill)
		tokens := env.Count(it.Text())
		if tokens <= length {
			best, low, lowTokens = it, fill, tokens
		} else {
			high = fill
		}
		fill = min(high-1, max(low+1, int(float64(fill)*float64(length-least)/float64(max(1, tokens-least)))))
	}
	return best, nil
}

// draw is the making of one item. Its facts and its filler have separate random
// streams, so the facts do not depend on how much filler the tokenizer allows.
type draw struct {
	Spec
	*rand.Rand
	padding     *rand.Rand
	depth, fill int
	used        map[string]bool
}

func newDraw(s Spec, id string, depth, fill int) *draw {
	stream := func(name string) *rand.Rand {
		return rand.New(rand.NewChaCha8(sha256.Sum256([]byte(s.kind() + "/" + id + "/" + name))))
	}
	return &draw{Spec: s, Rand: stream("facts"), padding: stream("filler"), depth: depth, fill: fill, used: map[string]bool{}}
}

func pick[T any](r *rand.Rand, from []T) T { return from[r.IntN(len(from))] }

func shuffled[T any](r *rand.Rand, list []T) []T {
	list = slices.Clone(list)
	r.Shuffle(len(list), func(i, j int) { list[i], list[j] = list[j], list[i] })
	return list
}

// fresh returns a value that the item does not have yet.
func (d *draw) fresh(next func() string) string {
	for {
		if v := next(); !d.used[v] {
			d.used[v] = true
			return v
		}
	}
}

func (d *draw) number() string { return d.fresh(func() string { return digits(d.Rand, d.Digits) }) }

func digits(r *rand.Rand, n int) string {
	text := []byte{byte('1' + r.IntN(9))}
	for len(text) < n {
		text = append(text, byte('0'+r.IntN(10)))
	}
	return string(text)
}

// scatter puts the facts among the filler at random places, keeping their order.
func (d *draw) scatter(facts, filler []string) []string {
	places := make([]float64, len(facts))
	for i := range places {
		places[i] = d.Float64()
	}
	slices.Sort(places)
	all, from := make([]string, 0, len(facts)+len(filler)), 0
	for i, fact := range facts {
		to := int(places[i] * float64(len(filler)+1))
		all, from = append(append(all, filler[from:to]...), fact), to
	}
	return append(all, filler[from:]...)
}

// list joins words as "a, b and c".
func list(words []string) string {
	if len(words) == 1 {
		return words[0]
	}
	return strings.Join(words[:len(words)-1], ", ") + " and " + words[len(words)-1]
}
