package model

import (
	"encoding/binary"
	"fmt"
	"strings"
	"testing"

	"kvlab/engine/backend"
)

// smallestFile holds a whole model in which every size is 2.
func smallestFile() []byte {
	var entries []string
	add := func(shape string, names ...string) {
		for _, name := range names {
			size, at := 4<<strings.Count(shape, ","), 8*len(entries)
			entries = append(entries, fmt.Sprintf(`"model.%s.weight":{"dtype":"F16","shape":[%s],"data_offsets":[%d,%d]}`, name, shape, at, at+size))
		}
	}
	add("2", "norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm")
	add("2,2", "embed_tokens", "layers.0.mlp.gate_proj", "layers.0.mlp.up_proj", "layers.0.mlp.down_proj",
		"layers.0.self_attn.q_proj", "layers.0.self_attn.k_proj", "layers.0.self_attn.v_proj", "layers.0.self_attn.o_proj")
	header := `{"__metadata__":{"format":"pt"},` + strings.Join(entries, ",") + "}"
	file := append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...)
	return append(file, make([]byte, 8*len(entries))...)
}

func FuzzSafetensors(f *testing.F) {
	cfg := must(parseConfig([]byte(`{"model_type": "llama", "num_hidden_layers": 1, "hidden_size": 2, "intermediate_size": 2,
		"vocab_size": 2, "num_attention_heads": 1, "tie_word_embeddings": true}`)))
	read := func(file []byte) (*backend.Weights, error) {
		tensors, err := parseSafetensors("model.safetensors", file)
		if err != nil {
			return nil, err
		}
		return assemble(cfg, []*shard{{tensors: tensors}})
	}
	_, err := read(smallestFile())
	check(f, err)
	f.Add(smallestFile())
	f.Add([]byte("\x02\x00\x00\x00\x00\x00\x00\x00{}"))
	f.Fuzz(func(t *testing.T, file []byte) {
		w, err := read(file)
		if err != nil {
			wantInvalid(t, err, "; ")
			return
		}
		l := w.Layers[0]
		for _, m := range []backend.Tensor{w.Embed, w.Output, l.Q, l.K, l.V, l.O, l.Gate, l.Up, l.Down} {
			if len(m.Data) != 4*m.DType.Size() || len(w.Norm) != 2 {
				t.Fatalf("accepted %+v with the norm %v", m, w.Norm)
			}
		}
	})
}
