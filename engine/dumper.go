package engine

import (
	"slices"

	"kvlab/engine/backend"
	"kvlab/engine/internal/evict"
)

// dumper carries out a Dump for one lane.
type dumper struct {
	inattentive
	dump   *Dump
	config backend.Config
	lane   *lane
	// The indices that the dump chooses, in ascending order.
	steps, layers, heads []int
	// step is the loop's. scores has that step's latest, as a step may have several passes.
	step   int
	scores []Tensor
}

func newDumper(j *Job, d *Dump, l *lane) *dumper {
	config := j.model.config
	if d.wants("attention") || d.wants("queries") {
		l.keep(backend.Signals{Queries: 1})
	}
	return &dumper{
		dump: d, config: config, lane: l,
		steps: chosen(d.Steps, j.steps), layers: chosen(d.Layers, config.Layers), heads: chosen(d.Heads, config.KVHeads),
	}
}

func (d *dumper) due() bool {
	_, found := slices.BinarySearch(d.steps, d.step)
	return found && d.lane.branch != nil
}

func (d *dumper) tensor(kind string, layer, head int, shape ...int) Tensor {
	return Tensor{Kind: kind, Lane: d.lane.index, Step: d.step, Layer: layer, Head: head, Shape: shape}
}

// positions lists what a head holds at present.
func (d *dumper) positions(kind string, layer, head int) Tensor {
	held := d.lane.branch.cache.Sorted(layer*d.config.KVHeads + head)
	t := d.tensor(kind, layer, head, len(held))
	t.Positions = append([]int32{}, held...)
	return t
}

func (d *dumper) predicted(*lockstep) error {
	if !d.due() {
		return nil
	}
	for _, layer := range d.layers {
		var tensors []Tensor
		for _, head := range d.heads {
			tensors = append(tensors, d.positions("positions", layer, head))
		}
		for _, kind := range dumpKinds {
			if !d.dump.wants(kind) || kind == "scores" {
				continue
			}
			read, err := d.read(kind, layer)
			if err != nil {
				return err
			}
			tensors = append(tensors, read...)
		}
		if err := d.write(tensors); err != nil {
			return err
		}
	}
	return nil
}

// read gives one kind of tensor for the chosen heads of a layer.
func (d *dumper) read(kind string, layer int) (tensors []Tensor, err error) {
	c, size := d.lane.branch.cache, d.config.HeadSize
	group := d.config.Heads / d.config.KVHeads
	bySlot, err := d.readSlots(kind, layer)
	if err != nil {
		return nil, err
	}
	for _, head := range d.heads {
		order, numbers := c.Order(layer*d.config.KVHeads+head), bySlot[head]
		var t Tensor
		switch kind {
		case "queries":
			t = d.tensor(kind, layer, head, group, size)
			t.Values = numbers
		case "attention":
			t = d.tensor(kind, layer, head, group, len(order))
			for query := range group {
				t.Values = appendInOrder(t.Values, numbers[query*len(numbers)/group:], order, 1)
			}
		default:
			t = d.tensor(kind, layer, head, len(order), size)
			t.Values = appendInOrder(nil, numbers, order, size)
		}
		tensors = append(tensors, t)
	}
	return tensors, nil
}

// readSlots asks the device for a kind's numbers, for each KV head of a layer.
func (d *dumper) readSlots(kind string, layer int) ([][]float32, error) {
	b, config := d.lane.branch, &d.config
	c, group := &b.cache.Cache, config.Heads/config.KVHeads
	width := config.HeadSize
	if kind == "attention" {
		width = group
	}
	dst := make([][]float32, config.KVHeads)
	for k := range dst {
		dst[k] = make([]float32, width*len(c.Heads[layer*config.KVHeads+k].Positions))
	}
	err := b.cache.OnDevice(func(device backend.Model) error {
		switch kind {
		case "attention":
			newest := int32(b.view.Fed - 1)
			return device.ReadWindow(c, layer, backend.Window{
				Kind: backend.WeightedAttention, Positions: []int32{newest}, Weights: []float32{1},
				Oldest: c.Oldest(newest, config.Block(layer).Window),
			}, dst)
		case "keys":
			return device.Read(c, layer, backend.Keys, dst)
		case "values":
			return device.(backend.VectorReader).ReadValues(c, layer, dst)
		}
		queries := make([]float32, config.Heads*config.HeadSize)
		dst = slices.Collect(slices.Chunk(queries, group*config.HeadSize))
		return device.(backend.VectorReader).ReadQueries(c, layer, 1, queries)
	})
	return dst, err
}

// appendInOrder appends the rows, of the given width, of some slots.
func appendInOrder(dst, bySlot []float32, slots []int32, width int) []float32 {
	for _, slot := range slots {
		dst = append(dst, bySlot[int(slot)*width:][:width]...)
	}
	return dst
}

func (d *dumper) deciding(l *lane, v *evict.View) error {
	if l != d.lane || !d.due() || !d.dump.wants("scores") {
		return nil
	}
	var tensors []Tensor
	for _, layer := range d.layers {
		scores, err := l.Scores(v, layer)
		if err != nil {
			return err
		}
		if scores == nil {
			continue
		}
		for _, head := range d.heads {
			t := d.tensor("scores", layer, head, len(scores[head]))
			t.Values = scores[head]
			tensors = append(tensors, t, d.positions("score_positions", layer, head))
		}
	}
	if tensors != nil {
		d.scores = tensors
	}
	return nil
}

func (d *dumper) stepped(*lockstep) error {
	scores := d.scores
	d.step, d.scores = d.step+1, nil
	return d.write(scores)
}

func (d *dumper) write(tensors []Tensor) error {
	for _, t := range tensors {
		if err := d.dump.Write(t); err != nil {
			return err
		}
	}
	return nil
}
