package tune

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"slices"

	"golang.org/x/sync/errgroup"

	"kvlab/engine"
	"kvlab/engine/backend"
	"kvlab/engine/experiment"
	"kvlab/engine/study"
)

// storeVersion is part of each key in the store. Raise it if a saved value changes its meaning.
const storeVersion = "tune/1"

// lanesInFlight fills a batch.
const lanesInFlight = 64

// measurement is what one policy did on one item.
type measurement struct {
	// KL is the mean over the full cache's reply, and Bytes the mean of pages and signals.
	KL    float64 `json:"kl"`
	Bytes int64   `json:"bytes"`
	// Failure is not saved, as it may be the machine's.
	Failure string `json:"-"`
}

// bench runs policies on items, and computes nothing that the store has.
type bench struct {
	Options
	model *engine.Model
	store study.Store
	// identity is all that results depend on, beside the item and the policy.
	identity []string
}

func digest(values ...any) string {
	h := sha256.New()
	_ = json.NewEncoder(h).Encode(values) // all were decoded from JSON, or are finite numbers
	return hex.EncodeToString(h.Sum(nil)[:16])
}

func (b *bench) load(key string, into any) (found bool, err error) {
	saved, err := b.store.Lookup(key)
	if err != nil || len(saved) == 0 {
		return false, err
	}
	return true, json.Unmarshal(saved[0], into)
}

func (b *bench) save(key string, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return b.store.Append(key, data)
}

// measure returns, for each item, a measurement for each policy.
func (b *bench) measure(ctx context.Context, phase string, items []experiment.Spec, policies []experiment.Policy) ([][]measurement, error) {
	all := make([][]measurement, len(items))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(min(8, max(1, lanesInFlight/(len(policies)+1))))
	oneDone := b.meter(phase, len(items))
	for i, item := range items {
		group.Go(func() (err error) {
			if all[i], err = b.measureItem(ctx, item, policies); err == nil {
				oneDone()
			}
			return err
		})
	}
	return all, group.Wait()
}

func (b *bench) measureItem(ctx context.Context, item experiment.Spec, policies []experiment.Policy) ([]measurement, error) {
	itemKey := digest(b.identity, item)
	results, keys := make([]measurement, len(policies)), make([]string, len(policies))
	var missing []int
	for i, p := range policies {
		keys[i] = digest(itemKey, p)
		if found, err := b.load(keys[i], &results[i]); err != nil {
			return nil, err
		} else if !found {
			missing = append(missing, i)
		}
	}
	if len(missing) == 0 {
		return results, ctx.Err()
	}
	release, err := b.acquire(ctx)
	if err != nil {
		return nil, err
	}
	defer release()
	reply, err := b.fullReply(ctx, itemKey, item)
	if err != nil {
		return nil, err
	}
	for batch := range slices.Chunk(missing, experiment.MaxLanes-1) {
		var lanes []experiment.Policy
		for _, i := range batch {
			lanes = append(lanes, policies[i])
		}
		measured, err := b.runApart(ctx, item, reply, lanes)
		if err != nil {
			return nil, err
		}
		for k, i := range batch {
			results[i] = measured[k]
			if results[i].Failure != "" {
				continue
			}
			if err := b.save(keys[i], results[i]); err != nil {
				return nil, err
			}
		}
	}
	return results, nil
}

// fullReply is the tokens that the full cache generates.
func (b *bench) fullReply(ctx context.Context, key string, item experiment.Spec) (reply []int, err error) {
	if found, err := b.load(key, &reply); found || err != nil {
		return reply, err
	}
	job, err := b.model.Prepare(item)
	if err != nil {
		return nil, err
	}
	result, err := job.Run(ctx, engine.RunOptions{})
	if err != nil {
		return nil, err
	}
	return result.Lanes[0].Tokens, b.save(key, result.Lanes[0].Tokens)
}

// runApart runs the lanes together and, if that fails, in halves, so that one bad lane does not cost the others their result.
func (b *bench) runApart(ctx context.Context, item experiment.Spec, reply []int, lanes []experiment.Policy) ([]measurement, error) {
	measured, err := b.run(ctx, item, reply, lanes)
	switch {
	case err == nil || ctx.Err() != nil || errors.Is(err, backend.ErrLost):
		return measured, err
	case len(lanes) == 1:
		return []measurement{{Failure: err.Error()}}, nil
	}
	first, err := b.runApart(ctx, item, reply, lanes[:len(lanes)/2])
	if err != nil {
		return nil, err
	}
	second, err := b.runApart(ctx, item, reply, lanes[len(lanes)/2:])
	return append(first, second...), err
}

// run feeds the full cache's reply to every lane, so that each step compares like with like.
func (b *bench) run(ctx context.Context, item experiment.Spec, reply []int, lanes []experiment.Policy) ([]measurement, error) {
	item.Shadow, item.Policies = true, append([]experiment.Policy{{Name: "full"}}, lanes...)
	job, err := b.model.Prepare(item)
	if err != nil {
		return nil, err
	}
	result, err := job.Run(ctx, engine.RunOptions{Script: slices.Repeat([]engine.LaneScript{{Tokens: reply}}, len(item.Policies))})
	if err != nil {
		return nil, err
	}
	measured := make([]measurement, len(lanes))
	for i, lane := range result.Lanes[1:] {
		measured[i].Bytes = lane.MeanBytes + lane.MeanSignalBytes
		if lane.Shadow != nil {
			measured[i].KL = lane.Shadow.KL
		}
	}
	return measured, nil
}
