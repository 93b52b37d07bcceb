package main

import (
	"fmt"
	"slices"

	"kvlab/engine/bench"
)

// row is one contest, and the lines of the table that it gives.
type row struct {
	name, title string
	unit        unit
	contestants func(a *arena) []contestant
	lines       []line
}

// line sets one side beside the best of some others. Its target is the least lead, or 0 for none.
type line struct {
	ours   side
	rivals []side
	target float64
}

// againstPeer sets 8-bit weights beside the peer's best setting, and 16-bit ones beside its best in 16 bits.
func againstPeer(targetQ8, target16 float64) []line {
	return []line{{oursQ8, []side{rival16, rivalQ8}, targetQ8}, {ours16, []side{rival16}, target16}}
}

// againstOwn sets 8-bit weights beside 16-bit ones.
var againstOwn = line{oursQ8, []side{ours16}, ownTarget()}

func only16(target float64) []line { return []line{{ours16, []side{rival16}, target}} }

// mainRows are timed unless others are asked for.
var mainRows = []row{
	{"decode", "Decode, one lane", tokensPerSecond, func(a *arena) []contestant {
		return slices.Concat(a.both("decode", tokensPerSecond), a.llamaBench(256, 0, a.steps))
	}, againstPeer(1.15, 0)},
	{"decode-32", "Decode, 32 lanes", tokensPerSecond, func(a *arena) []contestant {
		return slices.Concat(a.both("decode-32", tokensPerSecond), a.llamaBatch(32, 256))
	}, append(againstPeer(2.5, 0), againstOwn)},
	{"prefill-512", "Prefill of 512 tokens", tokensPerSecond, func(a *arena) []contestant {
		return slices.Concat(a.both("prefill-512", tokensPerSecond), a.llamaBench(0, 512, 0))
	}, append(againstPeer(1.7, 0), againstOwn)},
	{"prefill-4096", "Prefill of 4,096 tokens", tokensPerSecond, func(a *arena) []contestant {
		return slices.Concat(a.both("prefill-4096", tokensPerSecond), a.llamaBench(0, 4096, 0))
	}, againstPeer(1.7, 0)},
	{"comparison", "The comparison of eight policies", seconds, func(a *arena) []contestant {
		return slices.Concat(a.both("comparison", seconds), a.kvpress())
	}, againstPeer(30, 20)},
	{"study", "A study of 6 arms", tokensPerSecond, func(a *arena) []contestant {
		return []contestant{a.study(), as(rivalQ8, "32 lanes", a.work(oursQ8, "decode-32", tokensPerSecond, a.threads))}
	}, []line{{oursQ8, []side{rivalQ8}, 0.8}}},
	{"first-token", "Start to first token", seconds, func(a *arena) []contestant {
		return slices.Concat([]contestant{a.firstToken(oursQ8, 16), a.firstToken(ours16, 16)}, a.llamaFirstToken(16))
	}, againstPeer(1, 1)},
	{"memory", "Peak resident memory", megabytes, func(a *arena) []contestant {
		return slices.Concat(a.memory(oursQ8, rivalQ8), a.memory(ours16, rival16))
	}, []line{{oursQ8, []side{rivalQ8}, 1}, {ours16, []side{rival16}, 1}}},
}

// furtherRows are all in 16 bits.
var furtherRows = []row{
	{"decode-2048", "Decode at 2,048 entries", tokensPerSecond, func(a *arena) []contestant {
		return append(only(rival16, a.llamaBench(2048, 0, a.steps)), a.speed("decode-2048"))
	}, only16(2)},
	{"decode-8", "Decode, eight lanes", tokensPerSecond, func(a *arena) []contestant {
		return append(only(rival16, a.llamaBatch(8, 256)), a.speed("decode-8"))
	}, only16(2.5)},
	{"prefill-h2o", "Prefill of 2,048 tokens with `h2o`'s signal", tokensPerSecond, func(a *arena) []contestant {
		return []contestant{a.speed("prefill-h2o"), as(rival16, "plain prefill", a.speed("prefill-2048"))}
	}, only16(1 / 1.15)},
	{"decode-evicted", "Decode with `h2o` at 256, after 8,000 tokens", tokensPerSecond, func(a *arena) []contestant {
		return []contestant{a.speed("decode-evicted"), as(rival16, "`full` at 256 entries", a.speed("decode"))}
	}, only16(1 / 1.1)},
	{"stream", "The comparison, recorded and streamed", seconds, func(a *arena) []contestant {
		return []contestant{a.served(bench.Comparison()), as(rival16, "the engine alone", a.comparison(a.threads))}
	}, only16(1 / 1.05)},
	{"crowded", "The comparison with four times the threads", seconds, func(a *arena) []contestant {
		return []contestant{a.comparison(4 * a.threads), as(rival16, "as usual", a.comparison(a.threads))}
	}, only16(0)},
	{"neighbour", "The comparison beside one busy thread", seconds, func(a *arena) []contestant {
		return []contestant{withNeighbour(a.comparison(a.threads)), as(rival16, "alone", a.comparison(a.threads))}
	}, only16(0)},
}

func as(s side, name string, c contestant) contestant { return contestant{s, name, c.measure} }

func only(s side, contestants []contestant) []contestant {
	return slices.DeleteFunc(contestants, func(c contestant) bool { return c.side != s })
}

const tableHeader = "| Work | kvlab | Median | Beside | Median | Ratio (range) | Target |\n|---|---|--:|---|--:|--:|---|\n"

func (r row) format(l line, entries []*entry) string {
	ours, rival := best(entries, r.unit, l.ours), best(entries, r.unit, l.rivals...)
	text := fmt.Sprintf("| %s | %s | %s |", r.title, ours.name, r.unit.format(median(ours.values)))
	if rival == nil {
		return text + " no peer given | | | |"
	}
	lead := r.unit.leads(ours, rival)
	ratio := fmt.Sprintf("%.2f", lead.median)
	if len(ours.values) > 1 {
		ratio += fmt.Sprintf(" (%.2f to %.2f)", lead.least, lead.most)
	}
	return fmt.Sprintf("%s %s | %s | %s | %s |", text, rival.name, r.unit.format(median(rival.values)), ratio, verdict(l.target, lead.median >= l.target))
}

func verdict(target float64, met bool) string {
	switch {
	case target == 0:
		return ""
	case met:
		return fmt.Sprintf("%.3g: met", target)
	}
	return fmt.Sprintf("%.3g: **missed**", target)
}
