"""Time the comparison of eight policies in transformers with kvpress.

Usage: kvpress_comparison.py CONFIG_JSON f32|bf16 THREADS

The weights are random. The policies run one after another, in the way of kvpress's
own pipeline. Prints the seconds taken, which leave out loading and a warm-up.
"""

import contextlib
import json
import sys
import time
from pathlib import Path

import kvpress
import torch
from transformers import AutoConfig, AutoModelForCausalLM, DynamicCache, PreTrainedModel

PROMPT, NEW_TOKENS, BUDGET = 1024, 128, 256
TYPES = {"f32": torch.float32, "bf16": torch.bfloat16}


def presses() -> list[kvpress.BasePress | None]:
    ratio = 1 - BUDGET / PROMPT
    return [
        None,
        kvpress.RandomPress(ratio),
        kvpress.StreamingLLMPress(ratio),
        kvpress.TOVAPress(ratio),
        kvpress.SnapKVPress(ratio),
        kvpress.KnormPress(ratio),
        kvpress.KeyDiffPress(ratio),
        kvpress.AdaKVPress(kvpress.SnapKVPress(ratio)),
    ]


@torch.inference_mode()
def generate(model: PreTrainedModel, prompt: torch.Tensor, press: kvpress.BasePress | None, count: int) -> None:
    cache = DynamicCache()
    with press(model) if press else contextlib.nullcontext():
        logits = model(input_ids=prompt, past_key_values=cache, logits_to_keep=1).logits
    for step in range(count - 1):
        position = torch.tensor([[prompt.shape[1] + step]])
        logits = model(input_ids=logits.argmax(-1), past_key_values=cache, position_ids=position).logits


def main(config_path: str, dtype: str, threads: str) -> None:
    torch.set_num_threads(int(threads))
    config = AutoConfig.for_model(**json.loads(Path(config_path).read_text()))
    model = AutoModelForCausalLM.from_config(config, dtype=TYPES[dtype]).eval()
    prompt = torch.randint(256, (1, PROMPT))
    generate(model, prompt, None, 4)
    start = time.perf_counter()
    for press in presses():
        generate(model, prompt, press, NEW_TOKENS)
    print(time.perf_counter() - start)


if __name__ == "__main__":
    main(*sys.argv[1:])
