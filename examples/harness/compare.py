"""Hold a served `full` to lm-evaluation-harness's own transformers back end, and run a policy beside them.

    pip install ./python "lm-eval[api,hf]"
    python examples/harness/compare.py
"""

import os
import sys
from typing import Any

import lm_eval
from lm_eval.tasks import TaskManager
from transformers import AutoTokenizer

import kvlab

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOLERANCE = 0.02  # nats a token


def evaluate(back_end: str, **arguments: object) -> Any:
    """Run both tasks, and give each one's samples."""
    tasks = TaskManager(include_path="examples/harness", include_defaults=False)
    results = lm_eval.simple_evaluate(back_end, arguments, ["recall_choice", "recall_text"], task_manager=tasks, device="cpu", bootstrap_iters=0)
    return results["samples"]


def largest_difference(ours: Any, theirs: Any) -> float:
    """The most that the log-likelihood of a choice differs, for each of its tokens."""
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    return max(
        abs(float(a[0]) - float(b[0])) / len(tokenizer.encode(choice))
        for one, other in zip(ours["recall_choice"], theirs["recall_choice"], strict=True)
        for (_, choice), a, b in zip(one["arguments"], one["filtered_resps"], other["filtered_resps"], strict=True)
    )


def replies(samples: Any) -> list[str]:
    return [sample["filtered_resps"][0] for sample in samples["recall_text"]]


def main() -> int:
    reference = evaluate("hf", pretrained=MODEL, dtype="float32")
    print("hf", replies(reference))
    differences = {}
    with kvlab.start(MODEL, flags=["--serve=exact=full", "--serve=small=streaming:budget=10"]) as lab:
        os.environ["OPENAI_API_KEY"] = lab.token or ""
        for name in ("exact", "small"):
            served = evaluate("local-completions", model=name, tokenizer=MODEL, base_url=f"{lab.url}/v1/completions", num_concurrent=8)
            differences[name] = largest_difference(served, reference)
            print(name, replies(served), f"differs from hf by up to {differences[name]:.4f} nats a token")
    return 0 if differences["exact"] <= TOLERANCE < differences["small"] else 1


if __name__ == "__main__":
    sys.exit(main())
