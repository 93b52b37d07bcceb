package recording

import (
	"archive/zip"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"kvlab/engine/experiment"
	"kvlab/server/protocol"
)

const layers, kvHeads, heads = 2, 3, 6

// history is a made-up lane with nothing packed: step → head → position → held.
type history struct {
	*Recording
	steps []experiment.Step
	held  [][heads][]bool
}

// invent evicts at random, and now and then has a turn rewrite the end of the cache.
func invent(seed uint64, steps int) history {
	random := rand.New(rand.NewPCG(seed, 0))
	recorder := NewRecorder(experiment.Plan{Layers: layers, KVHeads: kvHeads, Lanes: make([]experiment.LanePlan, 1)})
	h := history{Recording: &Recording{Parts: recorder}}
	var held [heads][]bool
	for step := range steps {
		trace := experiment.LaneTrace{Evicted: make([][]int32, heads)}
		from, length := len(held[0]), max(30, len(held[0])+1)
		if step > 0 && random.IntN(20) == 0 {
			from -= random.IntN(10)
			length, trace.Fed, trace.FedAt = from+5, make([]string, 5), from
		}
		for head := range held {
			held[head] = append(slices.Clone(held[head][:from]), slices.Repeat([]bool{true}, length-from)...)
			for _, p := range random.Perm(length)[:random.IntN(4)] {
				if held[head][p] {
					held[head][p], trace.Evicted[head] = false, append(trace.Evicted[head], int32(p))
				}
			}
			trace.Lost = append(trace.Lost, float32(random.IntN(256))/256)
		}
		s := experiment.Step{Step: step, Lanes: []experiment.LaneStep{{Position: length}}, Trace: &experiment.Trace{Lanes: []experiment.LaneTrace{trace}}}
		recorder.Add(partlyExpired(s))
		h.steps, h.held = append(h.steps, s), append(h.held, held)
	}
	return h
}

// partlyExpired has some of every third step's entries leave through a window, which the views show alike.
func partlyExpired(s experiment.Step) experiment.Step {
	if s.Step%3 != 1 {
		return s
	}
	trace := s.Trace.Lanes[0]
	all := trace.Evicted
	trace.Evicted, trace.Expired = nil, nil
	for _, gone := range all {
		slices.Sort(gone)
		trace.Expired, trace.Evicted = append(trace.Expired, gone[:len(gone)/2]), append(trace.Evicted, gone[len(gone)/2:])
	}
	s.Trace = &experiment.Trace{Lanes: []experiment.LaneTrace{trace}, Attention: s.Trace.Attention}
	return s
}

func (h history) share(step, position, layer, head int) float64 {
	if position >= len(h.held[step][0]) {
		return math.NaN()
	}
	var holding, chosen float64
	for i, held := range h.held[step] {
		if (layer < 0 || i/kvHeads == layer) && (head < 0 || i%kvHeads == head) {
			chosen++
			if held[position] {
				holding++
			}
		}
	}
	return holding / chosen
}

func tile(t *testing.T, r *Recording, v protocol.View) *protocol.Tile {
	t.Helper()
	var tile protocol.Tile
	data, err := r.View(v)
	if err := errors.Join(err, tile.UnmarshalBinary(data)); err != nil {
		t.Fatalf("%s: %v", v, err)
	}
	return &tile
}

func near(got float32, want float64) bool {
	return math.Abs(float64(got)-want) <= 1e-6 || math.IsNaN(want) && math.IsNaN(float64(got))
}

func TestRetentionPoolsLikeAPlainLoop(t *testing.T) {
	h, random := invent(1, 300), rand.New(rand.NewPCG(2, 0))
	for range 60 {
		v := protocol.View{Name: protocol.ViewRetention, Layer: random.IntN(3) - 1, Head: random.IntN(4) - 1, Mean: random.IntN(3) == 0,
			From: random.IntN(100), To: 100 + random.IntN(300), FromStep: random.IntN(100), ToStep: 100 + random.IntN(300),
			Width: random.IntN(80), Height: random.IntN(80)}
		got := tile(t, h.Recording, v)
		cells := make([][]float64, len(got.Values))
		for step := got.Y0; step < got.Y1; step++ {
			row := (step - got.Y0) * got.Height / (got.Y1 - got.Y0)
			if v.Mean {
				clear(cells[row*got.Width:][:got.Width])
			}
			for p := got.X0; p < got.X1; p++ {
				if cell, share := &cells[row*got.Width+(p-got.X0)*got.Width/(got.X1-got.X0)], h.share(step, p, v.Layer, v.Head); !math.IsNaN(share) {
					*cell = append(*cell, share)
				}
			}
		}
		for i, shares := range cells {
			want := math.NaN()
			if len(shares) > 0 {
				want = slices.Max(shares)
				if v.Mean {
					want = 0
					for _, share := range shares {
						want += share / float64(len(shares))
					}
				}
			}
			if !near(got.Values[i], want) {
				t.Fatalf("%s: cell %d is %g, want %g", v, i, got.Values[i], want)
			}
		}
	}
}

func TestAnyStepInAnyOrder(t *testing.T) {
	h := invent(3, 2*chunkSteps+9)
	ledger, reader := NewLedger(heads), NewReader(h.Parts)
	for step := range h.steps {
		pieces, err := reader.Ledger(step, 1)
		if err != nil || ledger.Append(pieces[0]) != nil {
			t.Fatal(step, err)
		}
	}
	script, err := h.Evicted(0)
	if err != nil {
		t.Fatal(err)
	}
	for _, step := range rand.New(rand.NewPCG(4, 0)).Perm(len(h.steps)) {
		trace := h.steps[step].Trace.Lanes[0]
		for p, got := range ledger.Held(step) {
			if !near(got, h.share(step, p, -1, -1)) {
				t.Fatalf("step %d, position %d: %g of the heads hold it", step, p, got)
			}
		}
		kept, lost := tile(t, h.Recording, protocol.View{Name: protocol.ViewKept, FromStep: step}), tile(t, h.Recording, protocol.View{Name: protocol.ViewLost, FromStep: step})
		for head, held := range h.held[step] {
			if want := strings.Count(fmt.Sprint(held), "true"); int(kept.Values[head]) != want || lost.Values[head] != trace.Lost[head] {
				t.Fatalf("step %d, head %d: kept %g and lost %g, want %d and %g", step, head, kept.Values[head], lost.Values[head], want, trace.Lost[head])
			}
		}
		if got := script(step); ledger.Dropped(step) != (got != nil) || got != nil && !reflect.DeepEqual(got, trace.Evicted) {
			t.Fatalf("step %d: the script has %v, want %v", step, got, trace.Evicted)
		}
	}
	left := tile(t, h.Recording, protocol.NewView(protocol.ViewEvictions, 0))
	for head, held := range h.held[len(h.steps)-1] {
		for p := range held {
			if step := left.At(p, head); held[p] != math.IsNaN(float64(step)) || !held[p] && !slices.Contains(h.steps[int(step)].Trace.Lanes[0].Evicted[head], int32(p)) {
				t.Fatalf("head %d, position %d: held is %v, and it left at %g", head, p, held[p], step)
			}
		}
	}
}

// fill gives each field that JSON has a value of its own, so that one which the codec forgets is missed.
func fill(v reflect.Value, next *int) {
	*next++
	switch v.Kind() {
	case reflect.Struct:
		for i := range v.NumField() {
			if v.Type().Field(i).Tag.Get("json") != "-" {
				fill(v.Field(i), next)
			}
		}
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem(), next)
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 2, 2))
		fill(v.Index(0), next)
	case reflect.String:
		v.SetString(fmt.Sprint("é", *next))
	case reflect.Bool:
		v.SetBool(true)
	default:
		v.Set(reflect.ValueOf(*next * 1000).Convert(v.Type()))
	}
}

func TestEveryFieldOfAStepIsKept(t *testing.T) {
	var want experiment.Step
	fill(reflect.ValueOf(&want).Elem(), new(int))
	want.Lanes[1].Token = -1
	if got, err := decodeStep(appendStep(nil, want, true)); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v\nwant %+v", got, err, want)
	}
	series, err := DecodeSeries(appendRecord(nil, appendStep(nil, want, false)))
	want.Lanes[0].Top = nil
	if err != nil || !reflect.DeepEqual(series, []experiment.Step{want}) {
		t.Errorf("the series has %+v, %v", series, err)
	}
}

func TestAttentionMapStaysBoundedAndKeepsPeaks(t *testing.T) {
	const prompt, steps = 3500, 1100 // both ways, the cells double on the way
	recorder := NewRecorder(experiment.Plan{Layers: 1, KVHeads: 1, Lanes: make([]experiment.LanePlan, 1)})
	for step := range steps {
		attention := make([]float32, prompt+step)
		if step == 100 {
			attention[1234] = 0.5
		}
		recorder.Add(experiment.Step{Lanes: make([]experiment.LaneStep, 1), Trace: &experiment.Trace{Lanes: make([]experiment.LaneTrace, 1), Attention: attention}})
	}
	v := protocol.NewView(protocol.ViewAttention, 0)
	v.From, v.To, v.FromStep, v.ToStep = 1228, 1240, 99, 105
	want := slices.Concat(make([]float32, 12), slices.Repeat([]float32{0, 0, 0, 0, .5, .5, .5, .5, 0, 0, 0, 0}, 4), make([]float32, 12))
	if got := tile(t, &Recording{Parts: recorder}, v).Values; !slices.Equal(got, want) {
		t.Errorf("around the peak the map has %v", got)
	}
	whole := tile(t, &Recording{Parts: recorder}, protocol.NewView(protocol.ViewAttention, 0))
	if data, _ := recorder.Part(attentionPart(-1, -1)); len(data) > 2*mapColumns*mapRows || !math.IsNaN(float64(whole.At(whole.Width-1, 0))) {
		t.Errorf("it takes %d bytes, and has %g for a position to come", len(data), whole.At(whole.Width-1, 0))
	}
}

func TestBadViewsAreRefused(t *testing.T) {
	h := invent(5, 10)
	for text, words := range map[string]string{
		"retension": `"retention"`, "kept?lane=1": "no lane 1", "kept?layer=2": "no layer 2", "kept?head=3": "head 3",
		"lost?from_step=10": "no step 10", "life": "replay", "attention?layer=0": "replay",
	} {
		var v protocol.View
		_ = v.UnmarshalText([]byte(text))
		if _, err := h.View(v); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("%s gave %v", text, err)
		}
	}
	if _, err := pooledTile(protocol.View{Width: 1 << 20, Height: 1 << 20}, 128000, 8000); err == nil {
		t.Error("a tile of a billion cells was made")
	}
}

func TestBundleOfAnotherVersionIsRefused(t *testing.T) {
	var file bytes.Buffer
	archive := zip.NewWriter(&file)
	data, _ := json.Marshal(index{Version: Version + 1})
	if err := errors.Join(writeFile(archive, indexFile, data), archive.Close()); err != nil {
		t.Fatal(err)
	}
	for words, data := range map[string][]byte{fmt.Sprint("format ", Version+1): file.Bytes(), "not a kvlab bundle": file.Bytes()[:20]} {
		if _, err := ReadBundle(data); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("got %v, want %q", err, words)
		}
	}
}

// FuzzDamagedPart holds that no bytes make a view panic, as an export's can be anything.
func FuzzDamagedPart(f *testing.F) {
	h, sound := invent(6, 12), Map{}
	names, _ := h.Parts.Names()
	for i, name := range names {
		sound[name], _ = h.Parts.Part(name)
		f.Add(uint8(i), sound[name])
		f.Add(uint8(i), sound[name][:len(sound[name])/2])
	}
	f.Fuzz(func(_ *testing.T, which uint8, data []byte) {
		parts := maps.Clone(sound)
		parts[names[int(which)%len(names)]] = data
		_, _ = DecodeSeries(data)
		for _, name := range []string{protocol.ViewSteps, protocol.ViewRetention, protocol.ViewEvictions, protocol.ViewLost, protocol.ViewAttention} {
			for _, layer := range []int{protocol.All, 0} {
				_, _ = (&Recording{Parts: parts}).View(protocol.View{Name: name, Layer: layer, Head: protocol.All, FromStep: 3, To: 50, Width: 9, Height: 4})
			}
		}
	})
}
