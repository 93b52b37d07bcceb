package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"kvlab/engine"
	"kvlab/engine/backend"
	"kvlab/engine/experiment"
	"kvlab/gpu"
)

// examineModel says, from the config alone, whether a model runs and what it needs.
func (d doctor) examineModel(cmd *cobra.Command, name string) error {
	status := newStatusLine(cmd.ErrOrStderr())
	info, err := engine.Inspect(cmd.Context(), name, status.show)
	status.clear()
	if err != nil && !experiment.IsInvalid(err) {
		return err
	}
	d.say("model", "%s", name)
	if err != nil {
		d.say("runs", "no: %v", err)
		return experiment.Invalidf("kvlab cannot run this model")
	}
	c := &info.Config
	if err := gpu.CheckModel(*c); err != nil {
		d.say("runs", "yes, on the CPU only: %v", err)
	} else {
		d.say("runs", "yes, on the CPU and on CUDA")
	}
	d.say("family", "%s, %s parameters, a context of %d tokens", info.Type, formatParameters(info.Parameters), c.Context)
	d.say("layers", "%s", describeLayers(c))
	d.say("heads", "%d for queries and %d for keys and values, of size %d", c.Heads, c.KVHeads, c.HeadSize)
	d.say("weights", "%s", formatBytes(info.WeightBytes))
	label := "memory"
	for _, tokens := range slices.Compact([]int{min(4096, c.Context), min(32768, c.Context), c.Context}) {
		cache := fullCacheBytes(c, tokens)
		d.say(label, "%s at %d tokens, of which %s is one full f16 cache", formatBytes(info.WeightBytes+cache), tokens, formatBytes(cache))
		label = ""
	}
	d.say("checked", "config.json alone; the weights and the tokenizer are checked when it loads")
	return nil
}

func formatParameters(n int64) string {
	switch {
	case n >= 1e9:
		return fmt.Sprintf("%.2f billion", float64(n)/1e9)
	case n >= 1e6:
		return fmt.Sprintf("%.0f million", float64(n)/1e6)
	}
	return fmt.Sprint(n)
}

func describeLayers(c *backend.Config) string {
	var window, windowed, unrotated int
	for layer := range c.Layers {
		if w := c.Block(layer).Window; w > 0 {
			window, windowed = w, windowed+1
		}
		if len(c.Rotation(layer, false).InvFreq) == 0 {
			unrotated++
		}
	}
	parts := []string{fmt.Sprint(c.Layers)}
	if windowed > 0 {
		parts = append(parts, fmt.Sprintf("%d with a sliding window of %d", windowed, window))
	}
	if unrotated > 0 {
		parts = append(parts, fmt.Sprintf("%d without rotation", unrotated))
	}
	return strings.Join(parts, ", ")
}

// fullCacheBytes is the pages of the full lane while it decodes at some length.
func fullCacheBytes(c *backend.Config, tokens int) (bytes int64) {
	for layer := range c.Layers {
		entries := tokens
		if window := c.Block(layer).Window; window > 0 {
			entries = min(entries, window)
		}
		slots := (entries + backend.PageSize - 1) / backend.PageSize * backend.PageSize
		bytes += int64(slots) * int64(c.KVHeads*backend.F16.EntryBytes(c.HeadSize))
	}
	return bytes
}
