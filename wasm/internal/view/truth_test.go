//go:build !js

package view

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"kvlab/engine"
	"kvlab/engine/experiment"
	"kvlab/internal/testserver"
	"kvlab/server"
	"kvlab/wasm/internal/testhost"
)

// A trial is an experiment, with the model and the memory that it runs on.
type trial struct {
	source, model string
	pool          int64
}

// rewritingModel has a template that drops the thinking of earlier replies, and the empty block that opens the newest.
func rewritingModel(t *testing.T) string {
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS(testserver.Model())); err != nil {
		t.Fatal(err)
	}
	config, _ := json.Marshal(map[string]string{"eos_token": "<|im_end|>", "chat_template": `{% for m in messages %}{{ '<|im_start|>' + m.role + '\n' }}` +
		`{{ '<think>' + m.content if loop.last and m.role == 'assistant' else m.content.split('</think>')[-1] }}{{ '<|im_end|>\n' }}{% endfor %}` +
		`{% if add_generation_prompt %}{{ '<|im_start|>assistant\n<think>' }}{% endif %}`})
	if err := os.WriteFile(filepath.Join(dir, "tokenizer_config.json"), config, 0o600); err != nil {
		t.Fatal(err)
	}
	return dir
}

func drawTrial(t *testing.T, kind string, random *rand.Rand) trial {
	words := func(n int) string {
		all := strings.Fields("the gate code is 4711 and a van was late again today")
		random.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
		return strings.Join(all[:n], " ")
	}
	settings := fmt.Sprintf("max_tokens: %d\nseed: %d\nbudget: %d\n", 6+random.IntN(6), random.IntN(100), 36+random.IntN(12))
	prompt := fmt.Sprintf("prompt: %s %s\n", words(12), words(4+random.IntN(8)))
	turns := fmt.Sprintf("turns: [%s, {role: assistant, content: hm</think>%s}, %s, %s, {role: assistant, content: %s}, %s]\n",
		words(1+random.IntN(8)), words(3), words(4), words(2), words(2), words(3))
	turns += "ignore_eos: true\nanswer_turns: true\nshadow: true\npolicies: [full, truncate, h2o, streaming]"
	model := testserver.Model()
	switch kind {
	case "turns":
		return trial{settings + turns, model, 0}
	case "rewritten turns":
		return trial{settings + turns, rewritingModel(t), 0}
	case "sweep without full":
		return trial{strings.Replace(settings, "budget", "top_k", 1) + prompt + "shadow: true\nsweep: [36, 48]\npolicies: [h2o, truncate]", model, 0}
	case "nothing to compare with":
		return trial{settings + prompt + "policies: [snapkv, random]", model, 0}
	case "windows":
		return trial{settings + prompt + "raw: true\nshadow: true\npolicies: [full, h2o, truncate]", filepath.Join(model, "..", "families", "gemma3"), 0}
	case "waves":
		return trial{settings + prompt + "shadow: true\npolicies: [h2o, full, streaming, tova, random, snapkv]", model, 200_000}
	}
	return trial{"max_tokens: 30\nbudget: 36\ntemperature: 1\nstop: [a, e, i, o, u, t, s, n]\n" + prompt + "policies: [full, h2o, streaming, random]", model, 0}
}

// truth is what the engine itself gives.
type truth struct {
	*experiment.Result
	steps []experiment.Step
}

func (tr trial) truth(t *testing.T) (want truth) {
	spec, err := experiment.Parse([]byte(tr.source))
	if err != nil {
		t.Fatal(err)
	}
	model, err := engine.Load(t.Context(), tr.model, engine.Options{Backend: engine.CPU(1)})
	if err != nil {
		t.Fatal(err)
	}
	defer model.Close()
	job, err := model.Prepare(spec)
	if err != nil {
		t.Fatal(err)
	}
	want.Result, err = job.Run(t.Context(), engine.RunOptions{Kept: true, Trace: true, Step: func(s experiment.Step) { want.steps = append(want.steps, s) }})
	if err != nil {
		t.Fatal(err)
	}
	return want
}

func showOn(t *testing.T, tr trial) *screen {
	t.Setenv("HF_HUB_OFFLINE", "1")
	lab := testserver.Start(t, server.Options{Model: tr.model, Engine: engine.Options{PoolBytes: tr.pool}})
	lab.Write("test.md", testserver.Block("experiment", tr.source))
	s := showAt(t, testhost.New(t, lab.URL, "#notebook=test.md"))
	s.click("button.run", "Run")
	s.host.Until("the run ends", func() bool { return s.only().Job != nil && !s.only().Running() })
	if problem := s.only().Job.Problem; problem != nil {
		t.Fatal(problem)
	}
	s.see("figure[summary]", "")
	return s
}

func TestViewsAndFilesEqualTheEnginesResult(t *testing.T) {
	for seed, kind := range []string{"turns", "rewritten turns", "sweep without full", "nothing to compare with", "windows", "waves", "unequal lengths"} {
		t.Run(kind, func(t *testing.T) {
			tr := drawTrial(t, kind, rand.New(rand.NewPCG(uint64(seed), 1)))
			want, live := tr.truth(t), showOn(t, tr)
			if waves := live.only().Run.Result.Stats.Waves; kind == "waves" && waves < 2 {
				t.Errorf("there are %d waves", waves)
			}
			unequal := slices.ContainsFunc(want.Lanes, func(l experiment.LaneResult) bool { return len(l.Tokens) != len(want.Lanes[0].Tokens) })
			if kind == "unequal lengths" && !unequal {
				t.Error("the lanes are equally long")
			}
			stored := showAt(t, testhost.New(t, live.host.URL, "e/"+live.only().Link()))
			for _, s := range []*screen{live, stored} {
				s.see("figure[summary]", "")
				s.host.Until("every lane's entries show", func() bool { return len(all(s.root, "p.note", "Loading")) == 0 })
				s.wantTexts(want)
				s.wantRetention(want)
				s.wantSeries(want)
			}
		})
	}
}

func number(t *testing.T, text string) float64 {
	t.Helper()
	v, err := strconv.ParseFloat(text, 64)
	if err != nil {
		t.Fatal(err)
	}
	return v
}

// wantTexts holds each lane's tokens, and the share of heads that hold each, to the engine's.
func (s *screen) wantTexts(want truth) {
	rows, run := s.savedRows("texts"), s.only().Run
	for i, lane := range want.Lanes {
		heads := slices.Concat(lane.Kept...)
		holding := map[int]float64{}
		for _, position := range slices.Concat(heads...) {
			holding[int(position)]++
		}
		seen := map[int]bool{}
		for _, row := range rows {
			if share := row["share of heads holding"]; row["lane"] == lane.Label && share != "" {
				position := int(number(s.t, row["position"]))
				if seen[position] || float32(number(s.t, share)) != 1-float32(float64(len(heads))-holding[position])/float32(len(heads)) {
					s.t.Fatalf("%v: %v of %d heads hold it, and it was listed before: %v", row, holding[position], len(heads), seen[position])
				}
				seen[position] = true
			}
		}
		if fed := want.steps[len(lane.Tokens)-1].Lanes[i].Position; len(seen) != fed {
			s.t.Errorf("%s lists %d of its %d positions", lane.Label, len(seen), fed)
		}
		written, places := "", map[int]bool{}
		for _, token := range run.Lanes[i].Tokens {
			if !token.Fed {
				written += token.Text
			}
			// Only a template that rewrites may show a position twice.
			if places[token.Position] && !run.Thought() && !slices.ContainsFunc(lane.Turns, isGenerated) {
				s.t.Errorf("%s shows position %d twice", lane.Label, token.Position)
			}
			places[token.Position] = true
		}
		if written != lane.Text {
			s.t.Errorf("%s shows %q, and wrote %q", lane.Label, written, lane.Text)
		}
	}
}

func isGenerated(turn experiment.TurnResult) bool { return turn.Stop != experiment.StopLogged }

// wantRetention holds the entries that the saved map has at each step to the engine's count.
func (s *screen) wantRetention(want truth) {
	entries := map[string]float64{}
	for _, row := range s.savedRows("retention") {
		entries[row["map"]+" at "+row["step"]] += number(s.t, row["value"]) * float64(s.only().Run.Heads())
	}
	for i, lane := range want.Lanes {
		for _, step := range want.steps {
			if place := fmt.Sprint(lane.Label, " at ", step.Step); int(entries[place]+0.5) != step.Lanes[i].Entries {
				s.t.Fatalf("the map has %v entries for %s, and the engine %d", entries[place], place, step.Lanes[i].Entries)
			}
		}
	}
}

// wantSeries holds the charts, the summary and the answers to logged turns to the engine's.
func (s *screen) wantSeries(want truth) {
	laneOf := func(label string) int {
		return slices.IndexFunc(want.Lanes, func(l experiment.LaneResult) bool { return l.Label == label })
	}
	points, tokens := s.savedRows("bytes"), 0
	for _, row := range points {
		if step := want.steps[int(number(s.t, row["step"]))].Lanes[laneOf(row["series"])]; number(s.t, row["cache"]) != float64(step.Bytes) {
			s.t.Errorf("%v, and the engine has %d bytes", row, step.Bytes)
		}
	}
	if want.Lanes[0].Shadow != nil {
		for _, row := range s.savedRows("kl") {
			if step := want.steps[int(number(s.t, row["step"]))].Lanes[laneOf(row["series"])]; float32(number(s.t, row["KL (nats)"])) != step.Shadow.KL {
				s.t.Errorf("%v, and the engine has %v", row, step.Shadow.KL)
			}
		}
	}
	for i, row := range s.savedRows("summary") {
		lane, divergence := want.Lanes[i], ""
		if lane.FirstDivergence != nil {
			divergence = strconv.Itoa(*lane.FirstDivergence)
		}
		if row["Tokens"] != strconv.Itoa(len(lane.Tokens)) || strings.TrimPrefix(row["First divergence"], "none") != divergence {
			s.t.Errorf("%v, and the engine has %d tokens that diverge at %q", row, len(lane.Tokens), divergence)
		}
		tokens += len(lane.Tokens)
	}
	if len(points) != tokens {
		s.t.Errorf("the chart has %d points for %d tokens", len(points), tokens)
	}
	if turns := want.Lanes[0].Turns; turns != nil {
		rows := s.savedRows("replies")
		for _, row := range rows {
			var answer string
			_ = json.Unmarshal([]byte(row["answer as JSON"]), &answer)
			if turn := want.Lanes[laneOf(row["lane"])].Turns[int(number(s.t, row["reply"]))-1]; answer != turn.Answer {
				s.t.Errorf("%v, and the engine has %q", row, turn.Answer)
			}
		}
		marks := all(s.see("div.scrubber", ""), "span.turn-mark", "")
		if len(rows) != 2*len(want.Lanes) || len(marks) != len(turns)-1 {
			s.t.Errorf("%d answers show, and %d marks for %d replies", len(rows), len(marks), len(turns))
		}
	}
}
