"""Write the ids that tokenizers and apply_chat_template give, for the tests of engine/internal/text and chat.

    python scripts/expect/text.py HuggingFaceTB/SmolLM2-135M-Instruct testdata/smollm2
"""

import argparse
import copy
import json
from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any
from unittest import mock

import samples
from jinja2 import TemplateError
from tokenizers import Tokenizer
from transformers import PreTrainedTokenizerFast
from transformers.utils import cached_file, chat_template_utils

Case = dict[str, object]


def string_cases(tokenizer: Tokenizer, count: int) -> Iterator[Case]:
    falls_back = getattr(tokenizer.model, "byte_fallback", False)
    for text in samples.piece_strings(count) if falls_back else samples.strings(count):
        ids = tokenizer.encode(text).ids
        case: Case = {"text": text, "ids": ids}
        if (decoded := tokenizer.decode(ids)) != text:
            case["decoded"] = decoded
        yield case


def in_form(messages: list[dict[str, Any]], *, text_arguments: bool, null_content: bool) -> list[dict[str, Any]]:
    """Rewrites tool calls in one of the forms that templates want."""
    messages = copy.deepcopy(messages)
    for message in messages:
        for call in message.get("tool_calls", []):
            message["content"] = message["content"] or (None if null_content else "")
            given = call["function"]["arguments"]
            if text_arguments and not isinstance(given, str):
                call["function"]["arguments"] = json.dumps(given, ensure_ascii=False)
            elif not text_arguments and isinstance(given, str):
                call["function"]["arguments"] = json.loads(given)
    return messages


def chat_cases(tokenizer: PreTrainedTokenizerFast, *, text_arguments: bool, null_content: bool) -> Iterator[Case]:
    for name, chat in samples.chats().items():
        messages = in_form(chat["messages"], text_arguments=text_arguments, null_content=null_content)
        reply = messages[-1]["role"] != "assistant"
        case: Case = {"name": name, **chat, "reply": reply}
        for key, tokenize in ("text", False), ("ids", True):
            try:
                with mock.patch.object(chat_template_utils, "datetime") as clock:
                    clock.now.return_value = datetime.fromisoformat(chat.get("date", "2025-01-01"))
                    case[key] = tokenizer.apply_chat_template(
                        messages, chat.get("tools"), add_generation_prompt=reply, tokenize=tokenize, return_dict=False, **chat.get("vars", {})
                    )
            except TemplateError as error:
                case["error"] = str(error)
        yield case


def write(path: Path, cases: Iterable[Case]) -> None:
    path.write_text("".join(json.dumps(case, separators=(",", ":")) + "\n" for case in cases))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a hub id or a folder")
    parser.add_argument("out", type=Path, help="the folder for strings.jsonl and chats.jsonl")
    parser.add_argument("--strings", type=int, default=2000)
    parser.add_argument("--text-arguments", action="store_true", help="the template wants a call's arguments as JSON text")
    parser.add_argument("--null-content", action="store_true", help="the template prints calls only if the content is null")
    args = parser.parse_args()

    write(args.out / "strings.jsonl", string_cases(Tokenizer.from_file(cached_file(args.model, "tokenizer.json")), args.strings))
    tokenizer = PreTrainedTokenizerFast.from_pretrained(args.model)
    write(args.out / "chats.jsonl", chat_cases(tokenizer, text_arguments=args.text_arguments, null_content=args.null_content))


if __name__ == "__main__":
    main()
