package model

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"kvlab/engine/backend"
	"kvlab/engine/experiment"
)

const reference = "../../../testdata/reference/"

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func openDir(t *testing.T, dir string) *Checkpoint {
	t.Helper()
	c, err := Open(dir)
	check(t, err)
	t.Cleanup(func() { check(t, c.Close()) })
	return c
}

// change alters the copy of a checkpoint in a folder.
type change func(t *testing.T, dir string)

func changed(t *testing.T, name string, changes ...change) string {
	dir := t.TempDir()
	check(t, os.CopyFS(dir, os.DirFS(reference+name)))
	for _, c := range changes {
		c(t, dir)
	}
	return dir
}

func edit(file string, f func([]byte) []byte) change {
	return func(t *testing.T, dir string) {
		data, _ := os.ReadFile(filepath.Join(dir, file))
		check(t, os.WriteFile(filepath.Join(dir, file), f(data), 0o600))
	}
}

func write(file, content string) change {
	return edit(file, func([]byte) []byte { return []byte(content) })
}

func replace(file, old, with string) change {
	return edit(file, func(data []byte) []byte { return bytes.Replace(data, []byte(old), []byte(with), 1) })
}

func cut(file string, size int) change {
	return edit(file, func(data []byte) []byte { return data[:size] })
}

func remove(file string) change {
	return func(t *testing.T, dir string) { check(t, os.Remove(filepath.Join(dir, file))) }
}

func withFields(config []byte, fields string) []byte {
	var all map[string]any
	if json.Unmarshal(config, &all) != nil || json.Unmarshal([]byte("{"+fields+"}"), &all) != nil {
		panic(fields)
	}
	return must(json.Marshal(all))
}

func set(fields string) change {
	return edit("config.json", func(data []byte) []byte { return withFields(data, fields) })
}

func isTied(w *backend.Weights) bool { return &w.Embed.Data[0] == &w.Output.Data[0] }

func TestOpenEachFamily(t *testing.T) {
	type summary struct {
		DType                         backend.DType
		Layers, QRows, Biases, QNorms int
		Tied                          bool
	}
	for name, want := range map[string]summary{
		"llama": {backend.BFloat16, 2, 128, 0, 0, false},
		"qwen2": {backend.Float16, 3, 96, 96, 0, true},
		"qwen3": {backend.Float32, 3, 128, 0, 32, true},
	} {
		w := openDir(t, reference+name).Weights
		l := w.Layers[1]
		if got := (summary{l.Q.DType, len(w.Layers), l.Q.Rows, len(l.QBias), len(l.QNorm), isTied(w)}); got != want {
			t.Errorf("%s: got %+v, want %+v", name, got, want)
		}
	}
}

func TestTiedOutputIsSkippedOnlyIfItIsACopy(t *testing.T) {
	tie := set(`"tie_word_embeddings": true`)
	copyEmbeddings := func(lastByte byte) change {
		return edit("model.safetensors", func(data []byte) []byte {
			tensors := must(parseSafetensors("", data))
			head := tensors["lm_head.weight"].data
			copy(head, tensors["model.embed_tokens.weight"].data)
			head[len(head)-2] += lastByte
			return data
		})
	}
	tied := func(changes ...change) bool { return isTied(openDir(t, changed(t, "llama", changes...)).Weights) }
	if tied(tie) || !tied(tie, copyEmbeddings(0)) || tied(tie, copyEmbeddings(1)) {
		t.Error("the wrong output matrix was chosen")
	}
}

// renamed rewrites the header of the weights. The extra names are given to any tensor.
func renamed(rename func(string) string, extra ...string) change {
	return edit("model.safetensors", func(data []byte) []byte {
		header := map[string]stored{}
		for name, tensor := range must(parseSafetensors("", data)) {
			header[rename(name)] = tensor
			for _, name := range extra {
				header[name] = tensor
			}
		}
		text := must(json.Marshal(header))
		return slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text, data[8+binary.LittleEndian.Uint64(data):])
	})
}

func TestTiedMatrixMayBeStoredAsTheOutput(t *testing.T) {
	w := openDir(t, changed(t, "qwen3", renamed(strings.NewReplacer("model.embed_tokens", "lm_head").Replace))).Weights
	if !isTied(w) || !bytes.Equal(w.Embed.Data, openDir(t, reference+"qwen3").Weights.Embed.Data) {
		t.Error("the embeddings are not the stored matrix")
	}
}

func TestAdaptersAreNamed(t *testing.T) {
	for _, file := range []string{"adapter_config.json", "adapter_model.safetensors"} {
		for _, dir := range []string{changed(t, "llama"), t.TempDir()} {
			write(file, "{}")(t, dir)
			_, err := Open(dir)
			wantInvalid(t, err, file+" belongs to a LoRA")
			wantInvalid(t, err, "merge it")
		}
	}
}

func TestEndTokensJoinBothFiles(t *testing.T) {
	for i, c := range []struct {
		change change
		want   []int32
	}{
		{write("generation_config.json", "\ufeff"+`{"eos_token_id": [257, 3, 9999]}`), []int32{3, 257, 258}},
		{write("generation_config.json", `{"eos_token_id": null}`), []int32{258}},
		{remove("generation_config.json"), []int32{258}},
		{set(`"eos_token_id": 7`), []int32{7, 258}},
	} {
		if got := openDir(t, changed(t, "llama", c.change)).EOS; !slices.Equal(got, c.want) {
			t.Errorf("case %d: got %v, want %v", i, got, c.want)
		}
	}
}

func wantInvalid(t *testing.T, err error, part string) {
	t.Helper()
	if !experiment.IsInvalid(err) || !strings.Contains(err.Error(), part) || strings.Contains(err.Error(), "\n") {
		t.Errorf("got %v, want a one-line input error with %q", err, part)
	}
}

func TestFaultyFilesGiveOneMessage(t *testing.T) {
	const weights, index, second = "model.safetensors", "model.safetensors.index.json", "model-00002-of-00002.safetensors"
	for _, c := range []struct {
		model  string
		change change
		want   string
	}{
		{"llama", remove("config.json"), "config.json is missing"},
		{"llama", cut("config.json", 50), "config.json is not valid JSON"},
		{"llama", write("generation_config.json", `{"eos_token_id": "x"}`), "eos_token_id cannot be a JSON string"},
		{"llama", remove(weights), "the weights are missing"},
		{"llama", cut(weights, 0), "model.safetensors is truncated: it has 0 bytes"},
		{"llama", cut(weights, 100), "is truncated: it has 100 bytes"},
		{"llama", cut(weights, 100_000), "is truncated: it has 100000 of"},
		{"llama", write(weights, "version https://git-lfs.github.com/spec/v1"), "git lfs pull"},
		{"llama", write(weights, "<!doctype html>"), "not a safetensors file"},
		{"llama", replace(weights, `"shape":[`, `"shape":{`), "damaged header"},
		{"llama", replace(weights, `"BF16"`, `"I8"  `), `stored as "I8"`},
		{"llama", replace(weights, `"BF16"`, `"F32" `), "but its shape needs"},
		{"llama", set(`"intermediate_size": 64`), "has the shape [176 128], but config.json implies [64 128]"},
		{"llama", set(`"num_hidden_layers": 3`), "lack model.layers.2."},
		{"llama", set(`"num_hidden_layers": 1`), `hold "model.layers.1.`},
		{"qwen2", set(`"model_type": "llama"`), "k_proj.bias"},
		{"qwen2", set(`"tie_word_embeddings": false`), "lack lm_head.weight"},
		{"qwen2", remove(second), second + " is missing"},
		{"qwen2", cut(second, 9000), second + " is truncated"},
		{"qwen2", replace(index, second, "../"+second), "outside the model's folder"},
	} {
		_, err := Open(changed(t, c.model, c.change))
		wantInvalid(t, err, c.want)
	}
}

func TestDigestFollowsContent(t *testing.T) {
	digest := func(changes ...change) string { return must(openDir(t, changed(t, "llama", changes...)).Digest()) }
	asBlob := func(name func(data []byte) string) change {
		return func(t *testing.T, dir string) {
			path := filepath.Join(dir, "model.safetensors")
			blob := filepath.Join(dir, "blobs", name(must(os.ReadFile(path))))
			check(t, os.Mkdir(filepath.Dir(blob), 0o700))
			check(t, os.Rename(path, blob))
			if err := os.Symlink(blob, path); err != nil {
				t.Skip("this system has no symbolic links:", err)
			}
		}
	}
	seen := map[string]string{digest(): "the original"}
	if seen[digest(set(`"transformers_version": "9"`), write("README.md", "x"), asBlob(hexSum))] == "" {
		t.Error("the same model has another digest in the hub's layout")
	}
	for name, c := range map[string]change{
		"theta":       set(`"rope_theta": 10`),
		"epsilon":     set(`"rms_norm_eps": 0.1`),
		"end token":   set(`"eos_token_id": 1`),
		"one weight":  edit("model.safetensors", func(data []byte) []byte { data[len(data)-2]++; return data }),
		"tokenizer":   replace("tokenizer.json", "endoftext", "end"),
		"template":    write("chat_template.jinja", "x"),
		"blob's name": asBlob(func([]byte) string { return strings.Repeat("0", 64) }),
	} {
		d := digest(c)
		if seen[d] != "" {
			t.Errorf("a new %s gives the digest of %s", name, seen[d])
		}
		seen[d] = name
	}
}

func TestReleasedDataCanStillBeRead(t *testing.T) {
	w := openDir(t, reference+"llama").Weights
	want := slices.Clone(w.Embed.Data)
	onHeap := slices.Clone(want)
	for _, data := range [][]byte{w.Embed.Data, w.Embed.Data[5:9], nil, onHeap} {
		w.Release(data)
	}
	if !bytes.Equal(w.Embed.Data, want) || !bytes.Equal(onHeap, want) {
		t.Error("releasing changed the data")
	}
}

func TestWholePages(t *testing.T) {
	page := os.Getpagesize()
	mapping := make([]byte, 4*page)
	if got := wholePages(mapping, mapping[1:3*page+1]); len(got) != 2*page || &got[0] != &mapping[page] {
		t.Errorf("got %d bytes, want the second and third page", len(got))
	}
}

func TestWidenHalves(t *testing.T) {
	var data []byte
	for _, h := range []uint16{0x3c00, 0xc100, 0x7bff, 0x0001, 0xfc00} {
		data = binary.LittleEndian.AppendUint16(data, h)
	}
	if got, want := widen(backend.Float16, data), []float32{1, -2.5, 65504, 0x1p-24, float32(math.Inf(-1))}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
