package bench

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"slices"

	"kvlab/engine"
	"kvlab/engine/backend"
	"kvlab/engine/experiment"
	"kvlab/engine/internal/cache"
	"kvlab/engine/internal/cpu/kernel"
	"kvlab/engine/internal/hub"
	"kvlab/engine/internal/model"
)

// Loss is what 8-bit weights cost on the CPU, over replies that the checkpoint's own
// weights wrote. Each figure is a mean over the replies' tokens, in nats.
type Loss struct {
	Tokens int
	// KL is KL(the checkpoint's weights ‖ 8-bit weights).
	KL float64
	// Floor is the KL between two lanes with 8-bit weights of which one has an f32 cache
	// and the other f16: a difference so slight that the KL is all rounding.
	Floor float64
}

// LossOptions says what MeasureLoss runs.
type LossOptions struct {
	// Model is a hub id or a folder, and Threads 0 for all cores.
	Model   string
	Threads int
	// Prompts are answered together, until the replies have Tokens tokens in all or have ended.
	Prompts []experiment.Spec
	Tokens  int
	// Reference, if not nil, gets what the checkpoint's weights did, for another program to
	// compare itself with. For each token of a reply it gets, as little-endian 32-bit
	// numbers: the reply's index, the count of tokens just fed, those tokens, and all logits.
	Reference io.Writer
}

// lossTemperature keeps replies from the loops of greedy decoding, which are easy to predict.
const lossTemperature = 0.7

// reply is one prompt's lanes, and the tokens to feed them next.
type reply struct {
	index, fed     int
	next           []int32
	own, q8, q8F32 *cache.Cache
}

// MeasureLoss runs the model with both kinds of weights in lockstep.
func MeasureLoss(ctx context.Context, o LossOptions) (_ Loss, err error) {
	replies, err := encodePrompts(ctx, o)
	if err != nil {
		return Loss{}, err
	}
	dir, err := hub.Resolve(ctx, o.Model, true, nil)
	if err != nil {
		return Loss{}, err
	}
	origin := model.Origin(dir)
	checkpoint, err := model.Open(dir)
	if err != nil {
		return Loss{}, err
	}
	defer func() { err = errors.Join(err, checkpoint.Close()) }()
	checkpoint.Weights.Origin = origin
	cpu := engine.CPU(o.Threads)
	own, err := cpu.Load(checkpoint.Weights)
	if err != nil {
		return Loss{}, err
	}
	defer func() { err = errors.Join(err, own.Close()) }()
	q8, err := cpu.(backend.Q8Backend).Q8().Load(checkpoint.Weights)
	if err != nil {
		return Loss{}, err
	}
	defer func() { err = errors.Join(err, q8.Close()) }()

	ownPool, q8Pool := cache.NewPool(own, checkpoint.Weights.Config), cache.NewPool(q8, checkpoint.Weights.Config)
	for _, r := range replies {
		r.own = ownPool.New(backend.F16, false, backend.Signals{})
		r.q8, r.q8F32 = q8Pool.New(backend.F16, false, backend.Signals{}), q8Pool.New(backend.F32, false, backend.Signals{})
	}
	meter := lossMeter{own: own, q8: q8, reference: o.Reference}
	for step := 0; meter.sums.Tokens < o.Tokens && len(replies) > 0; step++ {
		if err := errors.Join(ctx.Err(), meter.step(step, replies)); err != nil {
			return Loss{}, err
		}
		replies = slices.DeleteFunc(replies, func(r *reply) bool { return slices.Contains(checkpoint.EOS, r.next[0]) })
	}
	n := meter.sums.Tokens
	return Loss{n, meter.sums.KL / float64(n), meter.sums.Floor / float64(n)}, nil
}

func encodePrompts(ctx context.Context, o LossOptions) (replies []*reply, err error) {
	if len(o.Prompts) == 0 || o.Tokens < 1 {
		return nil, experiment.Invalidf("%d tokens from %d prompts measure nothing; give at least one of each", o.Tokens, len(o.Prompts))
	}
	m, err := engine.Load(ctx, o.Model, engine.Options{Backend: engine.CPU(o.Threads), Weights: "q8"})
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, m.Close()) }()
	for i, spec := range o.Prompts {
		job, err := m.Prepare(spec)
		if err != nil {
			return nil, err
		}
		r := &reply{index: i}
		for _, id := range job.Plan().Prompt {
			r.next = append(r.next, int32(id))
		}
		replies = append(replies, r)
	}
	return replies, nil
}

type lossMeter struct {
	own, q8   backend.Model
	reference io.Writer
	sums      Loss
}

// step feeds each reply's next tokens to its three lanes, and draws the token after them.
func (m *lossMeter) step(step int, replies []*reply) error {
	var own, q8 []backend.Segment
	for _, r := range replies {
		key := backend.Mix(uint64(r.index), uint64(step))
		predict := &backend.Predict{Temperature: lossTemperature, TopP: 1, Key: key, Force: -1, Against: -1, Logits: true}
		segment := func(c *cache.Cache) backend.Segment {
			return backend.Segment{Cache: &c.Cache, Tokens: r.next, Rotary: r.fed, Step: step, Predict: predict}
		}
		for _, c := range []*cache.Cache{r.own, r.q8, r.q8F32} {
			if err := c.Append(r.fed, len(r.next)); err != nil {
				return err
			}
		}
		own, q8 = append(own, segment(r.own)), append(q8, segment(r.q8), segment(r.q8F32))
	}
	want, ownErr := m.own.Forward(own)
	got, q8Err := m.q8.Forward(q8)
	if err := errors.Join(ownErr, q8Err); err != nil {
		return err
	}
	for i, r := range replies {
		if err := m.record(r, want[i].Logits); err != nil {
			return err
		}
		m.sums.Tokens++
		m.sums.KL += divergence(want[i].Logits, got[2*i].Logits)
		m.sums.Floor += divergence(got[2*i+1].Logits, got[2*i].Logits)
		r.fed, r.next = r.fed+len(r.next), []int32{want[i].Token}
	}
	return nil
}

func (m *lossMeter) record(r *reply, logits []float32) error {
	if m.reference == nil {
		return nil
	}
	fed := append([]int32{int32(r.index), int32(len(r.next))}, r.next...)
	return errors.Join(binary.Write(m.reference, binary.LittleEndian, fed), binary.Write(m.reference, binary.LittleEndian, logits))
}

// divergence is KL(softmax a ‖ softmax b).
func divergence(a, b []float32) float64 {
	topA, topB := float64(kernel.Largest(a)), float64(kernel.Largest(b))
	var totalA, totalB, gaps float64
	for i := range a {
		x, y := float64(a[i])-topA, float64(b[i])-topB
		weight := math.Exp(x)
		totalA, totalB, gaps = totalA+weight, totalB+math.Exp(y), gaps+weight*(x-y)
	}
	return gaps/totalA - math.Log(totalA/totalB)
}
