"""Certify a policy on one kind of traffic, serve it, and watch it fall back on another.

    pip install ./python
    python examples/drift.py

It runs the default model, in about a minute on two cores.
"""

import json
import random
import sys
import tempfile
from pathlib import Path
from typing import Any

import httpx

import kvlab

CHORES = [
    "The forklift has a slow puncture.",
    "The fire drill is on Thursday.",
    "The canteen closes early today.",
    "The new pallets arrive at noon.",
    "The loading bay needs sweeping.",
    "The night shift wants more gloves.",
]


def request(draw: random.Random, code_first: bool) -> list[dict[str, str]]:
    """A note with a code at its start or its end, and a question about the code."""
    fact, chores = f"The gate code is {draw.randrange(1000, 10000)}.", " ".join(draw.sample(CHORES, len(CHORES)))
    note = f"{fact} {chores}" if code_first else f"{chores} {fact}"
    return [{"role": "system", "content": "Be brief."}, {"role": "user", "content": f"{note} What is the gate code?"}]


def certify(folder: Path, draw: random.Random) -> Path:
    """Study `streaming`, which keeps the newest entries, on notes that end with the code."""
    log = folder / "log.jsonl"
    log.write_text("".join(json.dumps({"id": i, "messages": request(draw, code_first=False)}) + "\n" for i in range(80)))
    with kvlab.start(folders=[folder]) as lab:
        study = lab.study(
            tasks=[{"file": log.name}],
            policies=["streaming"],
            budgets=[48],
            max_tokens=12,
            noise="none",
            latency_items=0,
            split={"tuning": 0, "calibration": 0.5, "test": 0.5},
            limits={"risk": 0.2},
        )
    print(study.verdict["text"])
    certificate = folder / "certificate.json"
    certificate.write_text(json.dumps(study.certificate))
    return certificate


def main() -> int:
    draw = random.Random(1)
    with tempfile.TemporaryDirectory() as folder:
        certificate = certify(Path(folder), draw)
        # In production a share such as 5% is audited. Auditing all shortens the wait.
        with kvlab.start(flags=[f"--serve=gate={certificate}", "--audit=100%"]) as lab:
            client = httpx.Client(base_url=lab.url, headers={"Authorization": f"Bearer {lab.token}"}, timeout=600)

            def ask(code_first: bool) -> Any:
                chat = {"model": "gate", "messages": request(draw, code_first)}
                return client.post("/v1/chat/completions", json=chat).raise_for_status().json()

            if not all(ask(code_first=False)["kvlab"]["certified"] for _ in range(10)):
                print("The certificate did not last on its own traffic.")
                return 1
            print("Ten requests like the study's ran the certified policy.")
            for sent in range(1, 61):
                reply = ask(code_first=True)
                if "fallback" in reply["kvlab"]:
                    print(f"With the code first, request {sent} got the full cache: {reply['kvlab']['fallback']}.")
                    return 0
    print("The audit did not fire.")
    return 1


if __name__ == "__main__":
    sys.exit(main())
