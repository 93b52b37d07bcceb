package backend

// Op is a fused operation on all the rows of a pass.
type Op uint8

const (
	// OpEmbed starts the residual stream with the embeddings, times Config.EmbedScale.
	OpEmbed Op = iota
	// OpQKV norms the residual stream and multiplies it by Q, K and V.
	OpQKV
	// OpAttend adds the biases, norms and rotates queries and keys, stores keys and
	// values, attends, and updates the signals.
	OpAttend
	// OpOut multiplies what was attended by O, and adds that to the residual stream.
	OpOut
	// OpGate norms the residual stream, multiplies it by Gate and by Up, and takes the
	// activation of the first times the second.
	OpGate
	// OpDown multiplies the result of OpGate by Down, and adds that to the residual stream.
	OpDown
	// OpAddNormed norms what the instruction before put aside, and adds it to the residual stream.
	OpAddNormed
	// OpLogits norms the residual stream of the rows that predict, and multiplies it by Output.
	OpLogits
)

// Instruction is an Op and what it works on.
type Instruction struct {
	Op Op
	// Layer is the first for OpEmbed, and the last for OpLogits.
	Layer int
	// Norm weights the RMS norm of an Op that has one.
	Norm []float32
	// Aside makes OpOut or OpDown put its result aside, and leave the residual stream alone.
	Aside bool
}

// Program is the order of a pass's operations, which every back end follows.
func (w *Weights) Program() []Instruction {
	program := []Instruction{{Op: OpEmbed}}
	add := func(op Op, layer int, norm []float32) {
		program = append(program, Instruction{Op: op, Layer: layer, Aside: norm != nil})
		if norm != nil {
			program = append(program, Instruction{Op: OpAddNormed, Layer: layer, Norm: norm})
		}
	}
	for i, l := range w.Layers {
		program = append(program, Instruction{Op: OpQKV, Layer: i, Norm: l.AttnNorm}, Instruction{Op: OpAttend, Layer: i})
		add(OpOut, i, l.AttnOutNorm)
		program = append(program, Instruction{Op: OpGate, Layer: i, Norm: l.FFNNorm})
		add(OpDown, i, l.FFNOutNorm)
	}
	return append(program, Instruction{Op: OpLogits, Layer: len(w.Layers) - 1, Norm: w.Norm})
}
