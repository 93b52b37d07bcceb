package evict

import (
	"kvlab/engine/backend"
	"kvlab/engine/internal/cache"
	"kvlab/engine/policy"
)

// signals is what the cache must keep for the stage.
func (s *stage) signals(prompting bool) backend.Signals {
	out := backend.Signals{
		Last: s.Needs&policy.Attention != 0, Sum: s.Needs&policy.AttentionSum != 0,
		Threshold: s.Threshold, BornActive: s.BornActive && s.Threshold > 0, Queries: max(len(s.Window), s.Queries),
	}
	if s.Tally != nil && !s.Tally.PromptOnly {
		out.Queries = max(out.Queries, 1)
	}
	if prompting {
		out.Queries = max(out.Queries, s.PromptQueries())
	}
	return out
}

// Union joins two sets of signals. If both track activity, the first one's way holds.
func Union(a, b backend.Signals) backend.Signals {
	if a.Threshold == 0 {
		a.Threshold, a.BornActive = b.Threshold, b.BornActive
	}
	a.Last, a.Sum, a.Queries = a.Last || b.Last, a.Sum || b.Sum, max(a.Queries, b.Queries)
	return a
}

// Signals is what the cache must keep from now on. It never grows.
func (l *Lane) Signals() (all backend.Signals) {
	for _, s := range l.stages {
		if !s.spent {
			all = Union(all, s.signals(l.prompting || !l.lastTurn))
		}
	}
	return all
}

// SignalBytes is the memory that the policy needs beside the pages of so many entries.
func (l *Lane) SignalBytes(entries int) int64 {
	signals, config := l.Signals(), &l.Env.Config
	columns, queries, others := 0, signals.Queries, len(l.sinks)
	for _, kept := range []bool{signals.Last, signals.Sum, signals.Threshold > 0, signals.Threshold > 0} {
		if kept {
			columns++
		}
	}
	for _, s := range l.stages {
		if s.spent {
			continue
		}
		columns += s.State
		if s.Tally != nil {
			others += len(s.Layers) * config.Heads * tallySize(config.HeadSize, s.Tally.Covariance)
		}
		if s.Rehearse != nil {
			columns, queries = columns+1, queries+rehearsedAtOnce
		}
	}
	if l.Reading.Pages > 0 {
		others += len(l.SparseLayers()) * config.KVHeads * cache.Pages(entries/l.heads()) * boundsSize(config)
	}
	return 4 * int64(columns*entries+queries*config.Layers*config.Heads*config.HeadSize+others)
}

// boundsSize is the number of float32 that bound the keys of a page.
func boundsSize(config *backend.Config) int { return 2 * config.HeadSize }

// ReadBytes bounds what the decode step just made read of a cache: all of it, less the
// pages that sparse attention passed over, and with the bounds that told it which.
// The bound takes the query heads of a group to choose different pages.
func (p *Blueprint) ReadBytes(c *cache.Cache) int64 {
	config, bytes := &p.Env.Config, c.Bytes()
	pageBytes := backend.PageSize * c.Type.EntryBytes(config.HeadSize)
	for _, layer := range p.SparseLayers() {
		pages := len(c.Heads[layer*config.KVHeads].Pages)
		if pages > p.Reading.Pages {
			passedOver := max(0, pages-p.Reading.Pages*config.Heads/config.KVHeads)
			bytes += int64(config.KVHeads * (4*boundsSize(config)*pages - passedOver*pageBytes))
		}
	}
	return bytes
}
