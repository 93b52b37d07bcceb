package model

import (
	"maps"
	"slices"
	"strings"

	"kvlab/engine/backend"
	"kvlab/engine/experiment"
)

// family says how the config and tensors of one model_type map to a description.
type family struct {
	// defaults is a JSON object with the values that transformers takes for missing fields.
	defaults string
	// reads lists those of fixedFields that describe takes care of.
	reads []string
	// describe sets, in a description of Llama, what the family does otherwise.
	describe func(c *config, d *description) error
	// weights picks the tensors of one layer.
	weights func(t tensors) backend.Layer

	// section, if set, is the field of config.json that holds the text model's config.
	section string
	// rename, if set, gives a stored tensor's name in a text model, or "" to pass it over.
	rename func(name string) string
}

// families is filled in by the files named family_*.go.
var families = map[string]family{}

func findFamily(modelType string) (family, error) {
	f, known := families[modelType]
	if !known {
		return f, experiment.Invalidf("config.json: model_type %.40q is not implemented; kvlab runs %s",
			modelType, strings.Join(slices.Sorted(maps.Keys(families)), ", "))
	}
	return f, nil
}

// description is all that a config says about the maths.
type description struct {
	backend.Config
	// NormOffset is added to the stored weights of every norm.
	NormOffset float32

	// ropes has each layer's rotary settings, or nil for one that does not rotate.
	ropes []*rope
}

// describe starts from Llama, and lets the family change that.
func (c *config) describe() (*description, error) {
	d := &description{
		Config: backend.Config{
			Layers: c.Layers, Hidden: c.Hidden, FFN: c.FFN, Vocab: c.Vocab,
			Heads: c.Heads, KVHeads: c.KVHeads, HeadSize: c.HeadSize,
			Context: c.Context, NormEps: c.NormEps, Blocks: make([]backend.Block, c.Layers),
		},
		ropes: slices.Repeat([]*rope{c.rope()}, c.Layers),
	}
	if err := c.family.describe(c, d); err != nil {
		return nil, err
	}
	if err := d.tabulateRotations(c); err != nil {
		return nil, err
	}
	d.simplify()
	return d, nil
}

// setWindows gives sliding_window to the layers that layer_types marks, or without
// that field to those that slides picks.
func (d *description) setWindows(c *config, slides func(layer int) bool) error {
	if c.LayerTypes != nil && len(c.LayerTypes) != c.Layers {
		return experiment.Invalidf("config.json: layer_types has %d items for %d layers; restore the model's own file", len(c.LayerTypes), c.Layers)
	}
	for layer := range d.Blocks {
		sliding := slides(layer)
		if c.LayerTypes != nil {
			kind := c.LayerTypes[layer]
			if kind != fullAttention && kind != slidingAttention {
				return unsupported("layer_types", kind)
			}
			sliding = kind == slidingAttention
		}
		if !sliding {
			continue
		}
		if c.SlidingWindow == nil || *c.SlidingWindow < 2 {
			return experiment.Invalidf("config.json: layer %d slides, so sliding_window must be 2 or more; restore the model's own file", layer)
		}
		d.Blocks[layer].Window = *c.SlidingWindow
	}
	return nil
}

// tabulateRotations works out the frequencies once for all layers that share them.
func (d *description) tabulateRotations(c *config) error {
	var distinct []*rope
	for layer, r := range d.ropes {
		if !slices.Contains(distinct, r) {
			distinct = append(distinct, r)
		}
		d.Blocks[layer].Rotation = slices.Index(distinct, r)
	}
	for _, r := range distinct {
		var short, long backend.Rotation
		if r != nil {
			if err := r.complete(c); err != nil {
				return err
			}
			short, long = r.rotation(false), r.rotation(true)
			d.Context = max(d.Context, r.reach())
			if r.Type == "longrope" {
				if d.ShortContext != 0 && d.ShortContext != int(r.Original) {
					return unsupported(r.field+".original_max_position_embeddings", r.Original)
				}
				d.ShortContext = int(r.Original)
			}
		}
		d.Rotations, d.LongRotations = append(d.Rotations, short), append(d.LongRotations, long)
	}
	if d.ShortContext == 0 {
		d.LongRotations = nil
	}
	return nil
}

// simplify leaves out what changes nothing, so that a model which computes the
// Llama block runs on a back end that knows no other.
func (d *description) simplify() {
	for layer, b := range d.Blocks {
		if b.Window >= d.Context {
			d.Blocks[layer].Window = 0
		}
	}
	if r := d.Rotations[0]; len(d.Rotations) == 1 && d.LongRotations == nil && r.Amplitude == 1 && 2*len(r.InvFreq) == d.HeadSize {
		d.InvFreq, d.Rotations = r.InvFreq, nil
	}
	if !slices.ContainsFunc(d.Blocks, func(b backend.Block) bool { return b != backend.Block{} }) {
		d.Blocks = nil
	}
}
