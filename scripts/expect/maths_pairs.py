"""Records what math-verify says of each pair in internal/eval/score/testdata/maths.jsonl.

Run it from the repository's root after adding pairs. The file was recorded with math-verify 0.9.0.
"""

import json
from pathlib import Path

from math_verify import parse, verify

PAIRS = Path("internal/eval/score/testdata/maths.jsonl")


def main() -> None:
    pairs = [json.loads(line) for line in PAIRS.read_text(encoding="utf-8").splitlines()]
    for pair in pairs:
        pair["math_verify"] = bool(verify(parse(f"${pair['answer']}$"), parse(pair["reply"])))
    lines = [json.dumps(pair, ensure_ascii=False) + "\n" for pair in pairs]
    PAIRS.write_text("".join(lines), encoding="utf-8")


if __name__ == "__main__":
    main()
