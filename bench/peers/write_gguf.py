"""Write a checkpoint's weights as a GGUF file for llama.cpp, without a vocabulary.

Usage: write_gguf.py MODEL_FOLDER f16|bf16|q8_0 OUTPUT

It knows the families of the models that the bench runs: llama and smollm3.
"""

import json
import sys
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

KINDS = gguf.GGMLQuantizationType
TYPES = {"f16": KINDS.F16, "bf16": KINDS.BF16, "q8_0": KINDS.Q8_0}


def describe(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_tokenizer_model("no_vocab")
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def pair_neighbours(matrix: NDArray[np.float32], heads: int) -> NDArray[np.float32]:
    """Reorder the rows: transformers rotates a head's two halves together, and llama.cpp neighbours."""
    return matrix.reshape(heads, 2, -1, matrix.shape[1]).swapaxes(1, 2).reshape(matrix.shape)


def main(folder: str, type_name: str, output: str) -> None:
    config = json.loads((Path(folder) / "config.json").read_text())
    writer = gguf.GGUFWriter(output, config["model_type"], use_temp_file=True)
    describe(writer, config)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for path in sorted(Path(folder).glob("*.safetensors")):
        with safe_open(path, "pt") as shard:  # type: ignore[no-untyped-call, unused-ignore]
            for key in shard.keys():  # noqa: SIM118 - a shard is no dict
                values = shard.get_tensor(key).float().numpy()
                if (part := key.split(".")[-2]) in heads:
                    values = pair_neighbours(values, heads[part])
                kind = TYPES[type_name] if values.ndim == 2 else KINDS.F32
                name = f"{names[key.removesuffix('.weight')]}.weight"
                writer.add_tensor(name, gguf.quantize(values, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
