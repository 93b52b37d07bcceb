package resolve

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"kvlab/engine/experiment"
)

// layerRange matches 3, 2-29 and 2-, which runs to the last layer.
var layerRange = regexp.MustCompile(`^(\d{1,6})(-(\d{0,6}))?$`)

// findLayers reads the option layers: words and ranges, alone or in a list.
func (d *draft) findLayers(env Env) error {
	text := "all"
	o, _ := d.option("layers")
	if d.Shares("layers") {
		text = o.Default
	}
	if raw := d.given["layers"]; raw != nil && d.Shares("layers") {
		text = strings.ToLower(fmt.Sprint(raw))
	}
	chosen := make([]bool, env.Config.Layers)
	for _, part := range strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune("[], ", r) }) {
		if err := markLayers(chosen, part, env); err != nil {
			return err
		}
	}
	for layer := range chosen {
		if chosen[layer] || env.NoModel {
			d.layers = append(d.layers, layer)
		}
	}
	if len(d.layers) == 0 {
		return experiment.Invalidf("layers: %.40s leaves no layer of this model to evict from; remove it, or name others", text)
	}
	return nil
}

func markLayers(chosen []bool, part string, env Env) error {
	if part == "all" || part == "global" {
		for layer := range chosen {
			chosen[layer] = chosen[layer] || part == "all" || env.Config.Block(layer).Window == 0
		}
		return nil
	}
	match := layerRange.FindStringSubmatch(part)
	if match == nil {
		return experiment.Invalidf("layers has %.40q; give all, global, or layers from 0, as in 2-29, 2- or [0, 4-7]", part)
	}
	first, _ := strconv.Atoi(match[1])
	last := first
	switch {
	case match[3] != "":
		last, _ = strconv.Atoi(match[3])
	case match[2] != "":
		last = max(first, len(chosen)-1)
	}
	switch {
	case last < first:
		return experiment.Invalidf("layers has %s, which runs backwards; write %d-%d", part, last, first)
	case env.NoModel:
		return nil
	case last >= len(chosen):
		return experiment.Invalidf("layers has %s, and the model's are 0 to %d; lower it", part, len(chosen)-1)
	}
	for layer := first; layer <= last; layer++ {
		chosen[layer] = true
	}
	return nil
}
