package cli

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/dustin/go-humanize"

	"kvlab/engine/experiment"
)

// dumped runs a spec with a dump, and reads the file back with positions as floats.
func dumped(t *testing.T, spec string, flags ...string) (map[string][]float32, experiment.Result) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "run.safetensors")
	status, stdout, stderr := command(spec, append([]string{"run", "-", "--json", "--kept", "--out", path}, flags...)...)
	var result experiment.Result
	if err := json.Unmarshal([]byte(stdout), &result); err != nil || status != 0 {
		t.Fatal(status, err, stderr)
	}
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	said, _ := humanize.ParseBytes(regexp.MustCompile(`up to (.*) in`).FindStringSubmatch(stderr)[1])
	if files, _ := os.ReadDir(filepath.Dir(path)); len(files) != 1 || len(data) > int(said)+1024 {
		t.Errorf("%d files, and %d bytes after %q", len(files), len(data), stderr)
	}
	length := binary.LittleEndian.Uint64(data)
	var header map[string]struct {
		DType   string
		Offsets [2]uint64 `json:"data_offsets"`
	}
	if err := json.Unmarshal(data[8:8+length], &header); err != nil {
		t.Fatal(err)
	}
	delete(header, "__metadata__")
	tensors := map[string][]float32{}
	for name, tensor := range header {
		for number := range slices.Chunk(data[8+length:][tensor.Offsets[0]:tensor.Offsets[1]], 4) {
			value := math.Float32frombits(binary.LittleEndian.Uint32(number))
			if tensor.DType == "I32" {
				value = float32(binary.LittleEndian.Uint32(number))
			}
			tensors[name] = append(tensors[name], value)
		}
	}
	return tensors, result
}

func within(tolerance float64, a, b []float32) bool {
	return len(a) > 0 && slices.EqualFunc(a, b, func(x, y float32) bool { return math.Abs(float64(x-y)) <= tolerance })
}

func TestADumpEqualsTransformers(t *testing.T) {
	var want struct {
		Tokens  json.RawMessage
		Reply   json.RawMessage `json:"reply_tokens"`
		Tensors map[string][]float32
	}
	data, err := os.ReadFile("../../testdata/attention.json")
	if err != nil || json.Unmarshal(data, &want) != nil || len(want.Tensors) == 0 {
		t.Fatal("the expectation cannot be read", err)
	}
	spec := fmt.Sprintf("{model: ../../testdata/reference/qwen3, cache: f32, tokens: %s, reply_tokens: %s}", want.Tokens, want.Reply)
	got, _ := dumped(t, spec, "--dump", "attention,keys,values")
	for name, values := range want.Tensors {
		if !within(1e-4, got[name], values) {
			t.Errorf("%s is %v, want %v", name, got[name], values)
		}
	}
}

func TestADumpExplainsAnEviction(t *testing.T) {
	spec := "{model: " + tinyLlama + ", cache: f32, prompt: A prompt of some length., max_tokens: 6, ignore_eos: true, budget: 20, policies: [full, knorm:when=step]}"
	got, result := dumped(t, spec, "--dump", "attention,scores,keys,values,queries",
		"--dump-lanes", "knorm when=step", "--dump-steps", "4-5", "--dump-layers", "1", "--dump-heads", "0")
	if len(got) != 2*7 {
		t.Fatalf("%d tensors", len(got))
	}
	const size = 16
	last := func(kind string) []float32 { return got["lane.1.step.5.layer.1.head.0."+kind] }
	var attention, scores []float32
	total := 0.0
	for key := range slices.Chunk(last("keys"), size) {
		var logit, square float64
		for i, k := range key {
			logit, square = logit+float64(k*last("queries")[i]), square+float64(k*k)
		}
		weight := math.Exp(logit / math.Sqrt(size))
		total += weight
		attention, scores = append(attention, float32(weight)), append(scores, -float32(math.Sqrt(square)))
	}
	for i := range attention {
		attention[i] /= float32(total)
	}
	if !within(1e-5, attention, last("attention")[:21]) || !within(1e-4, scores, last("scores")) {
		t.Errorf("the keys and queries give %v and %v, and the dump has %v and %v", attention, scores, last("attention"), last("scores"))
	}
	lowest := slices.Index(last("scores"), slices.Min(last("scores")))
	kept := slices.Delete(slices.Clone(last("score_positions")), lowest, lowest+1)
	if !slices.EqualFunc(kept, result.Lanes[1].Kept[1][0], func(a float32, b int32) bool { return a == float32(b) }) {
		t.Errorf("the scores keep %v, and the lane kept %v", kept, result.Lanes[1].Kept[1][0])
	}
}

func TestADumpThatCannotBeMadeIsRefusedBeforeTheRun(t *testing.T) {
	dir := t.TempDir()
	for flags, want := range map[string]string{
		"--dump keys":                              "add --out",
		"--out OUT":                                "without --dump",
		"--dump key --out OUT":                     `did you mean "keys"?`,
		"--dump keys --out OUT --dump-layers 2":    "no layer 2 to dump; give 0 to 1",
		"--dump keys --out OUT --dump-steps 5-2":   "--dump-steps has",
		"--dump keys --out OUT --dump-lanes h2o":   "unknown lane",
		"--dump keys --out OUT --dump-limit 10KiB": "--dump-limit is 10",
		"--dump keys --out OUT/deeper":             "a folder that exists",
	} {
		args := strings.Fields(strings.ReplaceAll(flags, "OUT", filepath.Join(dir, "run.safetensors")))
		status, _, stderr := command("", append([]string{"run", "--model", tinyLlama, "--prompt", "Hi"}, args...)...)
		if files, _ := os.ReadDir(dir); status != 2 || !strings.Contains(stderr, want) || len(files) > 0 {
			t.Errorf("%s: status %d, %d files, %s", flags, status, len(files), stderr)
		}
	}
}
