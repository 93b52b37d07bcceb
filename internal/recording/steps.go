package recording

import "kvlab/engine/experiment"

const (
	flagDiverged = 1 << iota
	flagLast
	flagShadow
	flagAgree
)

func flag(set bool, bit int) int {
	if set {
		return bit
	}
	return 0
}

func appendStep(data []byte, step experiment.Step, top bool) []byte {
	data = appendUints(data, step.Step, len(step.Lanes))
	for _, l := range step.Lanes {
		flags := flag(l.Diverged, flagDiverged) | flag(l.Last, flagLast) |
			flag(l.Shadow != nil, flagShadow) | flag(l.Shadow != nil && l.Shadow.Agree, flagAgree)
		data = appendChoice(data, experiment.Choice{Token: l.Token, Text: l.Text, Logprob: l.Logprob})
		data = appendInt(data, l.Position)
		data = appendUints(data, flags, l.Turn, l.Entries, l.Evicted, int(l.Bytes), int(l.PeakBytes), int(l.SignalBytes))
		if l.Shadow != nil {
			data = appendFloat(appendFloat(data, l.Shadow.KL), l.Shadow.Lost)
		}
		if !top {
			l.Top = nil
		}
		data = appendUints(data, len(l.Top))
		for _, c := range l.Top {
			data = appendChoice(data, c)
		}
	}
	return data
}

func appendChoice(data []byte, c experiment.Choice) []byte {
	return appendFloat(appendRecord(appendInt(data, c.Token), c.Text), c.Logprob)
}

func (d *decoder) choice() experiment.Choice {
	return experiment.Choice{Token: d.int(), Text: string(d.record()), Logprob: d.float()}
}

func decodeStep(record []byte) (experiment.Step, error) {
	d := decoder{data: record}
	step := experiment.Step{Step: d.uint(), Lanes: make([]experiment.LaneStep, d.below(experiment.MaxLanes+1))}
	for i := range step.Lanes {
		l, chosen := &step.Lanes[i], d.choice()
		l.Token, l.Text, l.Logprob, l.Position = chosen.Token, chosen.Text, chosen.Logprob, d.int()
		flags := d.uint()
		l.Diverged, l.Last = flags&flagDiverged != 0, flags&flagLast != 0
		l.Turn, l.Entries, l.Evicted = d.uint(), d.uint(), d.uint()
		l.Bytes, l.PeakBytes, l.SignalBytes = int64(d.uint()), int64(d.uint()), int64(d.uint())
		if flags&flagShadow != 0 {
			l.Shadow = &experiment.Shadow{KL: d.float(), Lost: d.float(), Agree: flags&flagAgree != 0}
		}
		for range d.count() {
			l.Top = append(l.Top, d.choice())
		}
	}
	return step, d.err
}

// DecodeSeries reads protocol.ViewSeries.
func DecodeSeries(data []byte) ([]experiment.Step, error) {
	var steps []experiment.Step
	for d := (decoder{data: data}); d.more(); {
		step, err := decodeStep(d.record())
		if err != nil {
			return nil, err
		}
		steps = append(steps, step)
	}
	return steps, nil
}

// Reader reads steps that have been recorded, in rising order, while more are added.
type Reader struct {
	parts   Parts
	chunk   cursor
	ledgers [experiment.MaxLanes]cursor
}

// NewReader returns a Reader that may start at any step.
func NewReader(parts Parts) *Reader { return &Reader{parts: parts} }

// Step returns a step with its top choices.
func (r *Reader) Step(step int) (experiment.Step, error) {
	record, err := r.chunk.seek(r.parts, stepsPart(step), step%chunkSteps)
	if err != nil {
		return experiment.Step{}, err
	}
	return decodeStep(record)
}

// Ledger returns a step's piece of the ledger of each of so many lanes.
func (r *Reader) Ledger(step, lanes int) ([][]byte, error) {
	pieces := make([][]byte, lanes)
	for lane := range pieces {
		record, err := r.ledgers[lane].seek(r.parts, ledgerPart(lane), step)
		if err != nil {
			return nil, err
		}
		pieces[lane] = appendRecord(nil, record)
	}
	return pieces, nil
}

// cursor walks the records of a part, which it reads again only when it has run out.
type cursor struct {
	name          string
	data          []byte
	offset, index int
}

func (c *cursor) seek(parts Parts, name string, index int) (record []byte, err error) {
	if name != c.name || index < c.index {
		*c = cursor{name: name}
	}
	for ; c.index <= index; c.index++ {
		if c.offset == len(c.data) {
			if c.data, err = parts.Part(name); err != nil {
				*c = cursor{}
				return nil, err
			}
		}
		d := decoder{data: c.data[c.offset:]}
		record = d.record()
		if d.err != nil {
			return nil, d.err
		}
		c.offset = len(c.data) - len(d.data)
	}
	return record, nil
}
