"""The strings and chats on which tokenizers are compared."""

import random
import unicodedata
from typing import Any

FRAGMENTS: list[list[str]] = [
    "the cache keeps a key and value for each token while eviction forgets some of them".split(),
    ["I'm", "don't", "WE'LL", "it’s", "'Re", "'tis", "'ſ", "'K", "o'clock", "HTTPServer", "snake_case"],
    ["0", "42", "1234567", "3.14159", "1,000,000", "-7e-12", "0xFF", "٣٤٥", "४२", "²³", "½", "Ⅻ", "１２"],
    [" ", "  ", "    ", "\t", "\n", "\n\n", "\r\n", " \n ", "\x0b", "\x0c", "\x1c", "\x85", "\xa0", "\u2003", "\u2028", "\u3000"],
    [".", "...", "?!", ",", "—", "«", "»", '"', "\\", "$", "#", "()", "=>", "</div>", "{{", "%}", "https://a.example/?q=1&r=2"],
    ["café", "naïve", "Straße", "İstanbul", "Ångström", "\u212b", "tiếng Việt", "ﬁn", "q\u0323\u0307", "q\u0307\u0323", "\u0301"],
    ["缓存淘汰", "キャッシュが", "캐시 정책", "привет", "λόγος", "مرحبا", "שָׁלוֹם", "नमस्ते", "\u0958", "สวัสดี", "\uf900"],
    ["😀", "👩🏽‍🔬", "🇳🇿", "❤️", "1️⃣", "𝒳", "𠜎", "\U0010ffff", "\ufffd", "\ufeff", "\u200b", "\ufdd0"],
    ["\x00", "\x04", "\x06", "\x13", "\x1d", "\x1b[0m", "\x7f", "\xad"],
    ["def f(x):\n    return x ** 2\n", '{"a": [1, 2.0, null]}', "for (i=0;i<n;++i) {\n\t}"],
    ["<|im_start|>", "<|im_end|>", "<|im_end|", "<|endoftext|>", "<|eot_id|>", "<think>", "</think>", "<tool_call>", "<mask>"],
]


def fragment(rng: random.Random) -> str:
    text = rng.choice(rng.choice(FRAGMENTS + FRAGMENTS[:1] * 2))
    match rng.randrange(12):
        case 0:
            return unicodedata.normalize("NFD", text)
        case 1:
            return text.upper()
        case 2:
            return text * rng.randint(2, 5)
        case 3:
            char = chr(rng.randrange(0x3400))
            return text if unicodedata.category(char) == "Cn" else char
    return text


def strings(count: int, seed: int = 0) -> list[str]:
    rng = random.Random(seed)
    made = {"": None}
    while len(made) < count:
        made["".join(rng.choice(["", " "]) + fragment(rng) for _ in range(rng.randint(1, 8)))] = None
    return list(made)


# What only SentencePiece vocabularies treat apart: their space mark, their byte tokens and their markers.
PIECE_FRAGMENTS = ["▁", "▁▁", "<0x0A>", "<s>", "</s>", "<unk>", "<bos>", "<start_of_turn>", "<end_of_turn>", "[INST]", "<|user|>", "<|end|>"]


def piece_strings(count: int) -> list[str]:
    """Mixed strings, of which every third has such a fragment somewhere."""
    rng = random.Random(2)
    made = strings(count)
    for i in range(1, count, 3):
        at = rng.choice([0, len(made[i]), rng.randrange(len(made[i]))])
        made[i] = made[i][:at] + rng.choice(PIECE_FRAGMENTS) + made[i][at:]
    return made


TOOLS: list[dict[str, Any]] = [
    {
        "type": "function",
        "function": {
            "name": "weather",
            "description": 'Days where low < 0 & "wind" > 5 m/s, in °C 🌡\u2028\t\x7f\x01\\',
            "parameters": {
                "type": "object",
                "properties": {
                    "town": {"type": "string", "enum": [], "default": None},
                    "days": {"type": "number", "minimum": 1.0, "maximum": 1e16, "examples": [7, 1e-5, 1234567.5, True]},
                },
                "required": ["town"],
            },
        },
    },
    {"type": "function", "function": {"name": "clock", "description": "The town's time.", "parameters": {}}},
]


def say(role: str, content: str, **more: object) -> dict[str, object]:
    return {"role": role, "content": content, **more}


def call(name: str, arguments: object) -> dict[str, object]:
    return {"id": f"call_{name}", "type": "function", "function": {"name": name, "arguments": arguments}}


def chats() -> dict[str, dict[str, Any]]:
    system, ask = say("system", "Answer briefly."), say("user", "Will Tromsø freeze?")
    thought = say("assistant", "<think>\nIt is far north.\n</think>\n\nProbably.")
    weather = call("weather", {"town": "Tromsø <N>", "days": 2.0})
    result = say("tool", '{"low": -3,\n "unit": "°C"}', tool_call_id="call_weather", name="weather")
    used = [ask, say("assistant", "", tool_calls=[weather]), result]
    return {
        "one message": {"messages": [ask]},
        "system prompt": {"messages": [system, ask]},
        "white space": {"messages": [say("system", "\n Be kind. \n"), say("user", "\n\n  cafe\u0301 12345\r\n")]},
        "empty content": {"messages": [say("user", ""), say("assistant", ""), say("user", " ")]},
        "template syntax": {"messages": [say("user", "{{ bos_token }} {% if x %} \ufdd0 \ufdd02;0;1;")]},
        "turns": {"messages": [system, ask, say("assistant", "Yes."), say("user", "user")]},
        "earlier thinking": {"messages": [ask, thought, say("user", "Sure?")]},
        "last thinking": {"messages": [ask, thought]},
        "reasoning field": {"messages": [ask, say("assistant", "Yes.", reasoning_content="It is winter.")]},
        "thinking off": {"messages": [ask], "vars": {"enable_thinking": False}},
        "thinking on": {"messages": [ask], "vars": {"enable_thinking": True}},
        "thinking off by a switch": {"messages": [say("system", "/no_think"), say("user", "You")]},
        "another date": {"messages": [ask], "date": "2026-03-09"},
        "tools with thinking off": {"messages": [system, ask], "tools": TOOLS, "vars": {"enable_thinking": False}},
        "tools": {"messages": [ask], "tools": TOOLS},
        "tools and system": {"messages": [system, ask], "tools": TOOLS, "vars": {"tools_in_user_message": False}},
        "no tools": {"messages": [ask], "tools": []},
        "call": {"messages": used, "tools": TOOLS},
        "call answered": {"messages": [system, *used, say("assistant", "It will."), say("user", "Thanks")], "tools": TOOLS},
        "call with text arguments": {
            "messages": [ask, say("assistant", "Looking.", tool_calls=[call("weather", '{"town":"Tromsø"}')]), result],
            "tools": TOOLS,
        },
        "call with null content": {"messages": [ask, {"role": "assistant", "content": None, "tool_calls": [weather]}, result]},
        "two calls": {
            "messages": [ask, say("assistant", "", tool_calls=[weather, call("clock", {})]), result, say("tool", "12:00")],
            "tools": TOOLS,
        },
        "result from the user": {"messages": [ask, thought, say("user", "<tool_response>\ncold\n</tool_response>")]},
    }
