"""Write the tokens that transformers generates, for the engine's tests.

    python scripts/expect/greedy.py HuggingFaceTB/SmolLM2-135M-Instruct testdata/smollm2/greedy.json
    python scripts/expect/greedy.py HuggingFaceTB/SmolLM3-3B testdata/smollm3/greedy.json --thinking
"""

import argparse
import datetime
import json
from pathlib import Path

import torch
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedModel
from transformers.utils import cached_file

# The date that kvlab gives a template by default.
DATE = datetime.date(2025, 1, 1)

CHATS: list[list[dict[str, str]]] = [
    [{"role": "user", "content": "Why is the sky blue?"}],
    [{"role": "user", "content": "Write a Python function that reverses a linked list."}],
    [
        {"role": "system", "content": "You are a careful tutor. Show each step."},
        {"role": "user", "content": "A train covers 180 km in 2.5 hours. How far does it go in 4 hours?"},
    ],
    [
        {"role": "user", "content": "My locker code is 7391. Please remember it."},
        {"role": "assistant", "content": "I will remember it."},
        {"role": "user", "content": "What is my locker code, and how can I keep it safe?"},
    ],
    [{"role": "user", "content": "Translate to English: « Où est le café ? » ☕ Then explain each word."}],
]

# For a model that can think: fewer chats and steps, as it is large, with thinking on and off.
THINKING: list[tuple[list[dict[str, str]], dict[str, bool]]] = [
    (CHATS[2], {"enable_thinking": True}),
    (CHATS[0], {"enable_thinking": False}),
    (CHATS[3], {"enable_thinking": False}),
]


@torch.inference_mode()
def generate(model: PreTrainedModel, prompt: list[int], steps: int) -> list[int]:
    """Take the top logit at each step. generate() would stop at EOS or mask it."""
    tokens: list[int] = []
    ids, cache = prompt, None
    for _ in range(steps):
        output = model(torch.tensor([ids]), past_key_values=cache, use_cache=True, logits_to_keep=1)
        ids, cache = [int(output.logits[0, -1].argmax())], output.past_key_values
        tokens += ids
    return tokens


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a hub id or a folder")
    parser.add_argument("out", type=Path)
    parser.add_argument("--thinking", action="store_true", help="take the chats for a model that can think")
    args = parser.parse_args()
    chats, steps = (THINKING, 32) if args.thinking else ([(chat, {}) for chat in CHATS], 64)

    tokenizer = AutoTokenizer.from_pretrained(args.model)
    own = Tokenizer.from_file(cached_file(args.model, "tokenizer.json"))
    model = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    lines: list[str] = []
    for messages, options in chats:
        text = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, tokenize=False, strftime_now=DATE.strftime, **options
        )
        prompt = tokenizer.encode(text, add_special_tokens=False)
        if prompt != own.encode(text, add_special_tokens=False).ids:
            raise SystemExit(f"transformers and tokenizer.json disagree on {text!r}")
        tokens = generate(model, prompt, steps)
        case = {"messages": messages, "template": options, "prompt_ids": prompt, "tokens": tokens}
        lines.append(json.dumps(case, ensure_ascii=False))
    args.out.write_text("[\n" + ",\n".join(lines) + "\n]\n", encoding="utf-8")


if __name__ == "__main__":
    main()
