package device

import (
	"math"

	"kvlab/engine/backend"
	"kvlab/gpu/internal/kernel"
)

// kind decides which kernels a token takes. It follows from the token's own segment,
// so tokens of different kinds go in different passes.
type kind struct{ exact, decode bool }

func kindOf(s backend.Segment) kind { return kind{s.Cache.Exact, s.Step > 0} }

// tiled reports whether attention runs on tensor cores, and not in splits.
func (k kind) tiled() bool { return !k.exact && !k.decode }

// pass is the tokens that go over the weights together.
type pass struct {
	kind
	pieces []kernel.Piece
	rows   []kernel.Row
	// picks are the rows that predict, whose logits go to the rows from firstLogit on.
	picks      []int32
	firstLogit int
	splits     int
	// visible is the most slots that a row sees, and longest the most rows of a piece.
	visible, longest int
	signals, sparse  bool
}

// passList is a call of Forward, cut into passes.
type passList struct {
	passes []*pass
	// predicting gives the segment of each row of logits.
	predicting []int
}

func (m *model) Forward(segments []backend.Segment) ([]backend.Output, error) {
	if err := m.config.CheckSegments(segments); err != nil {
		return nil, err
	}
	var results *predictions
	if err := m.do(func() { results = m.forward(segments) }); err != nil {
		return nil, err
	}
	for _, s := range segments {
		mirrorOf(s.Cache).seen += len(s.Tokens)
	}
	return results.outputs(&m.config), nil
}

// AttendsSparsely implements backend.SparseAttender.
func (m *model) AttendsSparsely() {}

// forward allocates before it computes, so running out of memory changes no cache.
func (m *model) forward(segments []backend.Segment) *predictions {
	for _, s := range segments {
		m.fit(s.Cache)
	}
	if m.stream.Failed() {
		return nil
	}
	p, splits := m.cutIntoPasses(segments), 0
	for _, pass := range p.passes {
		splits = max(splits, pass.splits)
	}
	m.grow(&m.work.splits, splits*m.splitBytes())
	m.grow(&m.work.logits, len(p.predicting)*m.logitBytes())
	results := m.newPredictions(segments, p.predicting)

	for _, s := range segments {
		m.send(s.Cache, len(s.Tokens))
		mirrorOf(s.Cache).forget()
	}
	m.flushPatches()
	for _, pass := range p.passes {
		m.run(pass)
	}
	m.predict(results)
	return results
}

func (m *model) cutIntoPasses(segments []backend.Segment) *passList {
	var p passList
	for _, k := range [...]kind{{false, true}, {true, true}, {false, false}, {true, false}} {
		for i, s := range segments {
			if kindOf(s) == k {
				m.place(&p, i, s)
			}
		}
	}
	return &p
}

// place adds a segment's tokens to the last pass, and to new ones when that is full.
func (m *model) place(p *passList, index int, s backend.Segment) {
	k, mirror, length := kindOf(s), mirrorOf(s.Cache), longestHead(s.Cache.Heads)
	positions := s.Cache.Heads[0].Positions
	var last *pass
	for i, token := range s.Tokens {
		behind := len(s.Tokens) - 1 - i
		splits := ceilDiv(length-behind, kernel.Split)
		if k.tiled() {
			splits = 0
		}
		if next := p.withRoom(k, m.work.rows, splits); next != last {
			last = next
			last.pieces = append(last.pieces, m.piece(s, len(last.rows)))
			last.sparse = last.sparse || s.Sparse.Pages > 0
			last.signals = last.signals || mirror.Columns != kernel.Cache{}.Columns
		}
		row := kernel.Row{Token: token, Position: positions[len(positions)-1-behind], Rotary: int32(s.Rotary + i), Behind: int32(behind)}
		if behind < s.Cache.Signals.Queries {
			row.KeptQuery = m.query(s.Cache, 0, mirror.seen+i)
		}
		last.add(row, length-behind, splits)
	}
	if s.Predict != nil {
		last.picks = append(last.picks, int32(len(last.rows)-1))
		p.predicting = append(p.predicting, index)
	}
}

func (m *model) piece(s backend.Segment, firstRow int) kernel.Piece {
	c := s.Cache
	return kernel.Piece{
		Cache: mirrorOf(c).Cache, Rotations: m.weights.rotations[flag(c.Long)],
		FirstRow: int32(firstRow), Step: int32(s.Step), Ring: int32(c.Signals.Queries), Cut: c.Cut,
		SparsePages: int32(min(s.Sparse.Pages, math.MaxInt32)), SparseFrom: int32(min(s.Sparse.FirstLayer, m.config.Layers)),
	}
}

func (p *passList) withRoom(k kind, maxRows, splits int) *pass {
	if n := len(p.passes); n > 0 {
		if last := p.passes[n-1]; last.kind == k && len(last.rows) < maxRows && last.splits+splits <= maxSplits {
			return last
		}
	}
	p.passes = append(p.passes, &pass{kind: k, firstLogit: len(p.predicting)})
	return p.passes[len(p.passes)-1]
}

// add appends a row to the last piece.
func (p *pass) add(row kernel.Row, visible, splits int) {
	row.Piece, row.Split = int32(len(p.pieces)-1), int32(p.splits)
	piece := &p.pieces[row.Piece]
	piece.Rows++
	p.rows = append(p.rows, row)
	p.splits += splits
	p.visible, p.longest = max(p.visible, visible), max(p.longest, int(piece.Rows))
}

func longestHead(heads []backend.Head) int {
	n := 0
	for i := range heads {
		n = max(n, len(heads[i].Positions))
	}
	return n
}
