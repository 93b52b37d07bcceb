package backend

// Config describes a decoder with RMS norms, grouped queries and a gated feed-forward
// block. With the fields after InvFreq left zero, it is Llama. Read those fields
// through the methods Block, Rotation and RotationTable, which fill in the defaults.
type Config struct {
	Layers, Hidden, FFN, Vocab int
	Heads, KVHeads, HeadSize   int
	// Context is the longest sequence that the model was made for.
	Context int
	NormEps float32
	// InvFreq has HeadSize/2 frequencies, any scaling applied. At position p, values
	// i and i+HeadSize/2 turn by p*InvFreq[i], an angle taken in float64.
	InvFreq []float64

	// Blocks, if not nil, has an item for each layer.
	Blocks []Block
	// Rotations, if not nil, replaces InvFreq. Blocks choose among them.
	Rotations []Rotation
	// LongRotations replaces Rotations, item for item, in a Cache that is Long:
	// one whose sequence may grow past ShortContext positions.
	LongRotations []Rotation
	ShortContext  int
	// EmbedScale, if not 0, multiplies the embeddings.
	EmbedScale float32
}

// DType is the number format of a tensor.
type DType uint8

// The formats of weights.
const (
	Float32 DType = iota
	Float16
	BFloat16
)

// Size is the number of bytes in one value.
func (d DType) Size() int {
	if d == Float32 {
		return 4
	}
	return 2
}

// Tensor is a row-major, little-endian matrix with one row for each output.
type Tensor struct {
	DType      DType
	Rows, Cols int
	// Data is read-only and usually a mapped file, with no promise of alignment.
	Data []byte
}

// Layer is one block's weights. Biases, and norms other than AttnNorm and FFNNorm, are
// nil where the model has none.
type Layer struct {
	AttnNorm, FFNNorm          []float32
	Q, K, V, O, Gate, Up, Down Tensor
	QBias, KBias, VBias        []float32
	// QNorm and KNorm weight an RMS norm of each head, before the rotation.
	QNorm, KNorm []float32
	// AttnOutNorm and FFNOutNorm weight an RMS norm of what O and Down give, before
	// that is added to the residual stream.
	AttnOutNorm, FFNOutNorm []float32
}

// Weights is a whole model. With tied embeddings, Output.Data is Embed.Data.
type Weights struct {
	Config        Config
	Embed, Output Tensor
	Layers        []Layer
	Norm          []float32
	// Release, if not nil, tells the system that part of a Tensor's Data has been
	// copied and need not stay resident. The data can still be read.
	Release func(data []byte)
	// Origin, unless it is zero, lets a back end keep on disk what it makes of the tensors.
	Origin Origin
}

// Origin is a checkpoint's folder, with a stamp that differs whenever its tensors may.
type Origin struct{ Folder, Stamp string }
