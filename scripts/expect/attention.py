"""Write the attention, keys and values that transformers computes, for the test of kvlab run --dump.

python scripts/expect/attention.py testdata/reference/qwen3 testdata/attention.json
"""

import argparse
import json
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM

PROMPT = [(37 * i + 11) % 256 for i in range(19)]
REPLY = [5, 201, 77]


def rounded(values: torch.Tensor) -> list[float]:
    return [round(float(v), 6) for v in values.flatten()]


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a hub id or a folder")
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    model = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32, attn_implementation="eager")
    output = model(torch.tensor([PROMPT + REPLY[:-1]]), output_attentions=True, use_cache=True)

    tensors: dict[str, list[float]] = {}
    last = len(REPLY) - 1
    for layer, attention in enumerate(output.attentions):
        for head, group in enumerate(attention[0].chunk(model.config.num_key_value_heads)):
            for step in range(len(REPLY)):
                seen = len(PROMPT) + step
                tensors[f"lane.0.step.{step}.layer.{layer}.head.{head}.attention"] = rounded(group[:, seen - 1, :seen])
    cached = output.past_key_values.layers[1]
    tensors[f"lane.0.step.{last}.layer.1.head.1.keys"] = rounded(cached.keys[0, 1])
    tensors[f"lane.0.step.{last}.layer.1.head.1.values"] = rounded(cached.values[0, 1])
    expected = {"tokens": PROMPT, "reply_tokens": REPLY, "tensors": tensors}
    args.out.write_text(json.dumps(expected, separators=(",", ":")) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
