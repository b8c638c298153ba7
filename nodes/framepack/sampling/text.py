"""Tokenizes a prompt as FramePack does. Under transformers 5, ComfyUI's Llama tokenizer drops spaces and Chinese."""

import functools
from pathlib import Path
from typing import Any

from comfy.text_encoders import hunyuan_video
from tokenizers import Tokenizer

from .prompts import TEXT, WRONG_ENCODER, Conditioning

TEMPLATE_TOKENS = 95  # before the prompt
CLIP_TOKENS = 77
LLAMA_WIDTH = 4096


@functools.cache
def _llama() -> Tokenizer:
    return Tokenizer.from_file(str(Path(hunyuan_video.__file__).with_name("llama_tokenizer") / "tokenizer.json"))


@functools.cache
def stock_tokenizer_is_wrong() -> bool:
    sample = "A girl dances. 女孩"
    return hunyuan_video.LLAMA3Tokenizer().tokenizer(sample)["input_ids"] != _llama().encode(sample).ids


def encode(clip: Any, text: str) -> Conditioning:
    """All of `text` is plain words: no weights, escapes or embeddings."""
    stock = getattr(clip, "tokenizer", None)
    if not isinstance(stock, hunyuan_video.HunyuanVideoTokenizer):
        raise ValueError(WRONG_ENCODER.format("clip"))
    llama = _llama().encode(stock.llama_template.format(text)).ids
    short = stock.clip_l.tokenizer(text, truncation=True, max_length=CLIP_TOKENS)["input_ids"]
    short += [stock.clip_l.pad_token] * (CLIP_TOKENS - len(short))
    tokens = {name: [[(token, 1.0) for token in ids]] for name, ids in (("l", short), ("llama", llama))}
    # ComfyUI leaves some of the template in when a prompt opens with a line break.
    own = slice(TEMPLATE_TOKENS - len(llama), None)
    return [[hidden[:, own], extras | {TEXT: text}] for hidden, extras in clip.encode_from_tokens_scheduled(tokens)]
