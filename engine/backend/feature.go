package backend

import (
	"fmt"
	"strings"
)

// Features is a set of things that a model may need beyond the Llama block.
type Features uint32

const (
	// FeatureRotations is Config.Rotations, Config.LongRotations and Cache.Long.
	FeatureRotations Features = 1 << iota
	// FeatureWindows is Block.Window, with Cache.Cut and Window.Oldest.
	FeatureWindows
	// FeatureScales is Block.Scale and Config.EmbedScale.
	FeatureScales
	// FeatureGELU is that Activation.
	FeatureGELU
	// FeatureOutNorms is OpAddNormed and Instruction.Aside.
	FeatureOutNorms
	// FeatureFP8 is caches of that Type. A lane may need it, and a model never does.
	FeatureFP8
)

var featureNames = [...]string{
	"scaled, partial or per-layer rotation", "sliding windows", "scaled embeddings or attention", "GELU", "norms after a block", "fp8 caches",
}

func (f Features) String() string {
	var names []string
	for bit, name := range featureNames {
		if f&(1<<bit) != 0 {
			names = append(names, name)
		}
	}
	return strings.Join(names, "; ")
}

// Supporter is implemented by a Backend that computes more than the Llama block.
// The engine never hands a Backend a model that needs a feature it has not declared.
type Supporter interface {
	Supports() Features
}

// Needs is the features that the model uses. It reads no tensor's Data.
func (w *Weights) Needs() (needs Features) {
	addIf := func(f Features, used bool) {
		if used {
			needs |= f
		}
	}
	c := &w.Config
	addIf(FeatureRotations, c.Rotations != nil || c.LongRotations != nil)
	addIf(FeatureScales, c.EmbedScale != 0)
	for _, b := range c.Blocks {
		addIf(FeatureWindows, b.Window != 0)
		addIf(FeatureScales, b.Scale != 0)
		addIf(FeatureGELU, b.Activation == GELU)
	}
	for _, l := range w.Layers {
		addIf(FeatureOutNorms, l.AttnOutNorm != nil || l.FFNOutNorm != nil)
	}
	return needs
}

// Supported is the features that a back end has declared.
func Supported(b Backend) Features {
	if s, ok := b.(Supporter); ok {
		return s.Supports()
	}
	return 0
}

// CheckSupport says what a model needs that a back end has not declared, if anything.
func CheckSupport(b Backend, w *Weights) error {
	if missing := w.Needs() &^ Supported(b); missing != 0 {
		return fmt.Errorf("the model needs what %s does not support (%s); run it on another device, such as the CPU", b.Name(), missing)
	}
	return nil
}
