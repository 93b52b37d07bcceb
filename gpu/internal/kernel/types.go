package kernel

import "kvlab/gpu/internal/cuda"

// The structs here repeat, field by field, those of the same names in src, which
// say what the fields mean.

// Sizes that are compiled into the kernels.
const (
	Split     = 128 // slots in a split of attention
	GroupTile = 8   // query heads that one block of attend serves
	Tile      = 64  // queries in a tile of prefill attention
	Step      = 64  // depth that a product takes at a time
	Slices    = 8   // parts into which a product cuts its depth
)

// PrefillTiling gives the slots in a tile of prefill attention, and the number of
// blocks that share a head's output.
func PrefillTiling(headSize int) (slots, parts int) {
	if headSize > 128 {
		return 32, headSize / 128
	}
	return 64, 1
}

// Shape is a model's sizes.
type Shape struct {
	Layers, Hidden, Vocab, Heads, KVHeads, HeadSize, Rotations int32
	Eps                                                        float32
}

// Block is what attention needs of a backend.Block.
type Block struct {
	Layer, Rotation, Window int32
	Scale                   float32
}

// Rotation is a backend.Rotation.
type Rotation struct {
	InvFreq   cuda.Ptr
	Pairs     int32
	Amplitude float32
}

// Head is a head's place in its cache's columns.
type Head struct{ Start, Length int32 }

// Cache is a cache's tables and columns.
type Cache struct {
	Heads, Pages, Positions cuda.Ptr
	// Columns is indexed by backend.Column.
	Columns          [4]cuda.Ptr
	Type, BornActive int32
	Threshold        float32
	_                int32
}

// Piece is the part of a segment that lies in one pass.
type Piece struct {
	Cache                      Cache
	Rotations                  cuda.Ptr
	FirstRow, Rows, Step, Ring int32
	Cut                        [2]int32
	SparsePages, SparseFrom    int32
}

// Row is one token of a pass.
type Row struct {
	KeptQuery                                     cuda.Ptr
	Piece, Token, Position, Rotary, Behind, Split int32
}

// Pass is the working memory of one pass over the weights.
type Pass struct {
	Pieces, Rows, Residual, QKV, Queries, Turns, NaNLayer cuda.Ptr
	Softmax, Scores, SplitOut, SplitSoftmax               cuda.Ptr
	PageScores, PageCuts, Mixed                           cuda.Ptr
	MixedStride, MixedDType                               int32
}

// Mode is what a Product does with its results.
type Mode int32

// The modes: overwrite the output, add to it, or write the gate's activation times up.
const (
	Store Mode = iota
	Add
	GateSiLU
	GateGELU
)

// Int8 is the DType of a Matrix in 8 bits. The others are those of package backend.
const Int8 = 3

// Matrix is a matrix of weights.
type Matrix struct {
	Data, Scales          cuda.Ptr
	Rows, Depth, DType, _ int32
}

// Product is one matrix product.
type Product struct {
	Weights                         Matrix
	In, Out, Bias                   cuda.Ptr
	Tokens                          int32
	Mode                            Mode
	Outputs, OutStride, OutDType, _ int32
}

// Request is a backend.Predict.
type Request struct {
	Cache                   Cache
	Key                     uint64
	Attention               cuda.Ptr
	Temperature, TopP       float32
	TopK, Force, Against, _ int32
}

// Choice is a token and its log-probability.
type Choice struct {
	Token   int32
	Logprob float32
}

// Answer is what comes back for a Request.
type Answer struct {
	Chosen             Choice
	Top                [5]Choice
	Peak, LogTotal, KL float32
	NaNLayer           int32
}

// Patch is a run of words to put in place.
type Patch struct {
	To          cuda.Ptr
	From, Words int32
}

// PagePair is a page to copy.
type PagePair struct{ From, To cuda.Ptr }

// Move is an entry to copy within a head.
type Move struct {
	FromPage, ToPage, Positions              cuda.Ptr
	From, To, Columns, Slots, Position, Type int32
}

// The two kinds of vector in a page.
const (
	Key int32 = iota
	Value
)

// What a Reading or a Window can ask for beyond the columns and kinds of package backend.
const (
	Values = 7
	Peaks  = 3
)

// Reading asks for one column of one layer.
type Reading struct {
	Cache         Cache
	Out           cuda.Ptr
	Stride        uint64
	Layer, Column int32
}

// Search is a backend.Selection.
type Search struct {
	Cache                           Cache
	RecentFrom, Spans, Slots        cuda.Ptr
	SpanCount, Column, Layerwise, _ int32
}

// Query is a kept query of a window.
type Query struct {
	Heads            cuda.Ptr
	Position, Oldest int32
	Weight           float32
	_                int32
}

// Window is a backend.Window or a backend.Peaks.
type Window struct {
	Queries, Spans, Softmax, Out  cuda.Ptr
	Stride                        uint64
	Layer, Kind, Count, SpanCount int32
	Scale                         float32
	_                             int32
}
