package task

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"kvlab/engine/experiment"
)

// needle hides codes in filler and asks for some of them, in the manner of RULER
// (arXiv 2404.06654) but in other words, so scores do not compare with RULER's. The
// first code asked for lies at the item's depth.
func needle(d *draw) Item {
	var keys, facts, asked []string
	for k := range d.Keys {
		keys = append(keys, d.fresh(func() string { return needleKey(d.Rand) }))
		for range d.Values {
			value := d.fresh(func() string { return d.needleValue(d.Rand) })
			facts = append(facts, needleFact(keys[k], value))
			if k < d.Queries {
				asked = append(asked, value)
			}
		}
	}
	text := d.scatter(shuffled(d.Rand, facts[1:]), d.filler())
	text = slices.Insert(text, (len(text)*d.depth+50)/100, facts[0])
	subject, codes, are := "the "+list(keys[:d.Queries]), "code", "is"
	if len(asked) > 1 {
		codes, are = fmt.Sprintf("%d codes", len(asked)), "are"
	}
	return Item{
		Input: experiment.Spec{
			Context:   "Read this text and remember each code in it.\n\n" + strings.Join(text, " "),
			Question:  fmt.Sprintf("What %s the %s for %s?", are, codes, subject),
			Prefix:    fmt.Sprintf("The %s for %s %s", codes, subject, are),
			MaxTokens: 4 + len(asked)*(len(asked[0])+4),
		},
		References: [][]string{asked},
		Scorer:     "contains_all",
	}
}

func needleKey(r *rand.Rand) string { return pick(r, adjectives) + " " + pick(r, nouns) }

func needleFact(key, value string) string { return "The code for the " + key + " is " + value + "." }

func (d *draw) needleValue(r *rand.Rand) string {
	if word(d.Value) == "uuid" {
		return fmt.Sprintf("%08x-%04x-4%03x-8%03x-%012x", r.Uint32(), r.IntN(1<<16), r.IntN(1<<12), r.IntN(1<<12), r.Int64N(1<<48))
	}
	return digits(r, d.Digits)
}

// decoy is a needle that shares neither key nor value with a real one.
func (d *draw) decoy() string {
	for {
		if key, value := needleKey(d.padding), d.needleValue(d.padding); !d.used[key] && !d.used[value] {
			return needleFact(key, value)
		}
	}
}
