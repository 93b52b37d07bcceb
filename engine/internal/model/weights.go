package model

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"kvlab/engine/backend"
	"kvlab/engine/experiment"
)

var dtypes = map[string]backend.DType{"F32": backend.Float32, "F16": backend.Float16, "BF16": backend.BFloat16}

// picker hands out each stored tensor once, checked against the shape that the
// config implies. It keeps the first error.
type picker struct {
	// left is nil when there are no files. Tensors then have their shape and no data.
	left map[string]stored
	// values counts the numbers handed out.
	values int64
	err    error
}

func assemble(c *config, shards []*shard) (*backend.Weights, error) {
	p := &picker{left: map[string]stored{}}
	for _, s := range shards {
		for name, t := range s.tensors {
			if c.family.rename != nil {
				name = c.family.rename(name)
			}
			// Old checkpoints store the frequencies, which transformers recomputes too.
			if name != "" && !strings.HasSuffix(name, "rotary_emb.inv_freq") {
				p.left[name] = t
			}
		}
	}
	w := p.weights(c)
	for _, name := range slices.Sorted(maps.Keys(p.left)) {
		p.fail("the weights hold %.100q, which this config.json has no use for; check that the files are of one model", name)
	}
	return w, p.err
}

func (p *picker) weights(c *config) *backend.Weights {
	t := tensors{description: c.description, picker: p, queries: c.Heads * c.HeadSize, keys: c.KVHeads * c.HeadSize}
	w := &backend.Weights{Config: t.Config}
	w.Embed, w.Output = t.ends(c.Tied)
	w.Norm = t.norm("model.norm", c.Hidden)
	for layer := range c.Layers {
		t.prefix = fmt.Sprintf("model.layers.%d.", layer)
		w.Layers = append(w.Layers, c.family.weights(t))
	}
	return w
}

// tensors picks those of one layer, by the names of their modules.
type tensors struct {
	*description
	picker *picker
	prefix string
	// queries and keys are the values in all of a token's query heads, and KV heads.
	queries, keys int
}

// ends picks the embeddings and the output matrix. A tied checkpoint may store either,
// or both. If they differ in any byte, both are used, as transformers uses them.
func (t tensors) ends(tied bool) (embed, output backend.Tensor) {
	const embedName, outputName = "model.embed_tokens", "lm_head"
	_, hasEmbed := t.picker.left[embedName+".weight"]
	_, hasOutput := t.picker.left[outputName+".weight"]
	if tied && hasOutput && !hasEmbed {
		output = t.matrix(outputName, t.Vocab, t.Hidden)
		return output, output
	}
	embed = t.matrix(embedName, t.Vocab, t.Hidden)
	if tied && !hasOutput {
		return embed, embed
	}
	output = t.matrix(outputName, t.Vocab, t.Hidden)
	if tied && output.DType == embed.DType && bytes.Equal(output.Data, embed.Data) {
		return embed, embed
	}
	return embed, output
}

func (t tensors) matrix(module string, rows, cols int) backend.Tensor {
	return t.fused(module, cols, rows)[0]
}

// fused cuts a matrix into parts of so many rows.
func (t tensors) fused(module string, cols int, rows ...int) (parts []backend.Tensor) {
	var total int64
	for _, n := range rows {
		total += int64(n)
	}
	dtype, data := t.picker.take(t.prefix+module+".weight", total, int64(cols))
	for _, n := range rows {
		size := min(n*cols*dtype.Size(), len(data))
		parts, data = append(parts, backend.Tensor{DType: dtype, Rows: n, Cols: cols, Data: data[:size:size]}), data[size:]
	}
	return parts
}

func (t tensors) bias(module string, size int) []float32 {
	return widen(t.picker.take(t.prefix+module+".bias", int64(size)))
}

func (t tensors) norm(module string, size int) []float32 {
	weights := widen(t.picker.take(t.prefix+module+".weight", int64(size)))
	for i := 0; t.NormOffset != 0 && i < len(weights); i++ {
		weights[i] += t.NormOffset
	}
	return weights
}

func (p *picker) take(name string, shape ...int64) (backend.DType, []byte) {
	t, found := p.left[name]
	delete(p.left, name)
	dtype, known := dtypes[t.DType]
	values := int64(1)
	for _, n := range shape {
		values *= n
	}
	p.values += values
	switch size := values * int64(dtype.Size()); {
	case p.left == nil:
	case !found:
		p.fail("the weights lack %s, which config.json calls for; check that the files are complete and of one model", name)
	case !known:
		p.fail("%s is stored as %.20q; use a checkpoint in bf16, f16 or f32", name, t.DType)
	case !slices.Equal(t.Shape, shape):
		p.fail("%s has the shape %v, but config.json implies %v; check that the files are of one model", name, t.Shape[:min(len(t.Shape), 8)], shape)
	case int64(len(t.data)) != size:
		p.fail("%s has %d bytes, but its shape needs %d; download the weights again", name, len(t.data), size)
	default:
		return dtype, t.data
	}
	return dtype, nil
}

func (p *picker) fail(format string, args ...any) {
	if p.err == nil {
		p.err = experiment.Invalidf(format, args...)
	}
}

func widen(dtype backend.DType, data []byte) []float32 {
	values := make([]float32, len(data)/dtype.Size())
	for i := range values {
		switch dtype {
		case backend.Float32:
			values[i] = math.Float32frombits(binary.LittleEndian.Uint32(data[4*i:]))
		case backend.BFloat16:
			values[i] = math.Float32frombits(uint32(binary.LittleEndian.Uint16(data[2*i:])) << 16)
		case backend.Float16:
			values[i] = fromHalf(binary.LittleEndian.Uint16(data[2*i:]))
		}
	}
	return values
}

func fromHalf(h uint16) float32 {
	sign, rest := uint32(h&0x8000)<<16, uint32(h&0x7fff)<<13
	if h&0x7c00 == 0x7c00 { // infinity or NaN
		return math.Float32frombits(sign | 0x7f800000 | rest)
	}
	// The exponents' biases differ by 112; multiplying also normalizes subnormals.
	return math.Float32frombits(sign|rest) * 0x1p112
}
