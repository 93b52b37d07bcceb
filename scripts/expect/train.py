"""Train the small tokenizers of engine/internal/text/testdata, built like those of real families.

    python scripts/expect/train.py engine/internal/text/testdata
"""

import argparse
import json
from pathlib import Path

import samples
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers


def train(digits: str) -> Tokenizer:
    words = rf"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Split(Regex(words), "isolated"), pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)]
    )
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(vocab_size=700, initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False)
    tokenizer.train_from_iterator(samples.strings(2000, seed=1), trainer)
    return tokenizer


def chatml() -> str:
    tokenizer = train(r"\p{N}")
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.add_special_tokens(["<|endoftext|>", "<|im_start|>", "<|im_end|>", AddedToken("<mask>", lstrip=True, rstrip=True)])
    tokenizer.add_tokens([AddedToken(t, normalized=False) for t in ("<think>", "</think>", "<tool_call>", "</tool_call>")])
    tokenizer.add_tokens([AddedToken("캐시", normalized=True)])
    return str(tokenizer.to_str())


def headers() -> str:
    tokenizer = train(r"\p{N}{1,3}")
    bos = "<|begin_of_text|>"
    tokenizer.add_special_tokens([bos, "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"])
    frame = processors.TemplateProcessing(single=f"{bos} $A", special_tokens=[(bos, tokenizer.token_to_id(bos))])
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(trim_offsets=False), frame])
    file = json.loads(tokenizer.to_str())
    # Merges take their older spelling, and the last are dropped, so that only ignore_merges reaches their tokens.
    file["model"] |= {"ignore_merges": True, "merges": [" ".join(pair) for pair in file["model"]["merges"][:-100]]}
    return json.dumps(file)


def train_pieces(markers: list[AddedToken], strip: bool) -> Tokenizer:
    """A SentencePiece vocabulary, too small for all characters, so that many fall back on bytes."""
    learner = Tokenizer(models.BPE())
    learner.pre_tokenizer = pre_tokenizers.Metaspace()
    trainer = trainers.BpeTrainer(vocab_size=400, limit_alphabet=120, show_progress=False)
    learner.train_from_iterator(samples.strings(2000, seed=1), trainer)
    learnt = json.loads(learner.to_str())["model"]
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *learnt["vocab"], "▁▁"]
    merges = [*map(tuple, learnt["merges"]), ("▁", "▁")]
    vocab = {token: i for i, token in enumerate(tokens)}
    tokenizer = Tokenizer(models.BPE(vocab, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.add_special_tokens(["<unk>", "<s>", "</s>", *markers])
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    stages = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*stages, decoders.Strip(" ", 1, 0)] if strip else stages)
    return tokenizer


def prepended() -> str:
    ends_line = [AddedToken(t, rstrip=True, normalized=False) for t in ("<|system|>", "<|user|>", "<|assistant|>", "<|end|>")]
    tokenizer = train_pieces([*ends_line, AddedToken("<mask>", normalized=True)], strip=True)
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    return str(tokenizer.to_str())


def metaspace() -> str:
    tokenizer = train_pieces([], strip=True)
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    return str(tokenizer.to_str())


def unprefixed() -> str:
    tokenizer = train_pieces([AddedToken(t, normalized=False) for t in ("<start_of_turn>", "<end_of_turn>")], strip=False)
    tokenizer.add_tokens([AddedToken(t, normalized=False) for t in ("\n", "\n\n", "▁▁")])
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_previous")
    return str(tokenizer.to_str())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    out: Path = parser.parse_args().out
    for build in chatml, headers, prepended, metaspace, unprefixed:
        (out / build.__name__ / "tokenizer.json").write_text(build() + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
