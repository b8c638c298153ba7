"""The miniatures' text encoder: a fixed random vector for each word they know."""

import re

import torch

COLOURS = {
    "red": (0.9, 0.15, 0.15),
    "green": (0.15, 0.75, 0.25),
    "blue": (0.2, 0.3, 0.95),
    "yellow": (0.95, 0.9, 0.2),
    "white": (0.95, 0.95, 0.95),
    "purple": (0.65, 0.2, 0.8),
}
SHAPES = ("circle", "square", "diamond", "ring")
SCENES = {"night": (0.08, 0.08, 0.2), "sand": (0.7, 0.58, 0.4), "fog": (0.5, 0.55, 0.58)}
MOTIONS = ("drifting", "racing")
SLOTS = (tuple(COLOURS), SHAPES, tuple(SCENES), MOTIONS)
WIDTH = 32

# Slot, word, feature. The last word of each slot stands for "not said".
_TABLE = torch.randn(len(SLOTS), len(COLOURS) + 1, WIDTH, generator=torch.Generator().manual_seed(0))


def embed(choices):
    """Tokens and the pooled vector for rows of word indices, one per slot, -1 where unsaid."""
    tokens = _TABLE[torch.arange(len(SLOTS)), choices]
    return tokens, tokens.sum(1) / 2


def parse(text):
    said = re.findall(r"[a-z]+", text.lower())
    return [next((slot.index(word) for word in said if word in slot), -1) for slot in SLOTS]


def conditioning(text):
    tokens, pooled = embed(torch.tensor([parse(text)]))
    return [[tokens, {"pooled_output": pooled}]]
