"""Training data: drawn shapes, still or moving. Everything comes from torch's global generator."""

import torch

from .words import COLOURS, SCENES, SHAPES, SLOTS

_COLOURS = torch.tensor(list(COLOURS.values()))
_SCENES = torch.tensor(list(SCENES.values()))


def random_words(count):
    return torch.stack([torch.randint(len(slot), (count,)) for slot in SLOTS], 1)


def _uniform(low, high, *shape):
    return low + (high - low) * torch.rand(*shape)


def _grid(size):
    axis = (torch.arange(size) + 0.5) / size
    return torch.stack(torch.meshgrid(axis, axis, indexing="ij"))


def _ramp(count, size):
    return torch.einsum("nd,dhw->nhw", torch.randn(count, 2), _grid(size) - 0.5)[:, None]


def _backdrop(words, size):
    count = len(words)
    tint = _SCENES[words[:, 2]] + 0.04 * torch.randn(count, 3)
    return tint[..., None, None] + 0.15 * _ramp(count, size)


def _paint(canvas, words, centre, radius, shade=1.0):
    size = canvas.shape[-1]
    offset = (_grid(size) - centre[..., None, None]).abs()
    round_ = offset.square().sum(1).sqrt()
    radius = radius[:, None, None]
    ring = (round_ - 0.75 * radius).abs() + 0.72 * radius
    outlines = torch.stack([round_, offset.amax(1) * 1.15, offset.sum(1) * 0.85, ring], 1)
    assert outlines.shape[1] == len(SHAPES)
    distance = outlines[torch.arange(len(words)), words[:, 1]] - radius
    cover = (0.5 - distance * size).clamp(0, 1)[:, None]
    return canvas + cover * (_COLOURS[words[:, 0]][..., None, None] * shade - canvas)


def pictures(words, size=32):
    """The named shape, shaded, over a rippled backdrop and two small shapes that no word names."""
    count = len(words)
    ripple = torch.sin(14 * _ramp(count, size) + _uniform(0, 6.3, count, 1, 1, 1))
    canvas = _backdrop(words, size) + 0.04 * ripple
    for _ in range(2):
        canvas = _paint(canvas, random_words(count), _uniform(0.1, 0.9, count, 2), _uniform(0.07, 0.14, count))
    shade = 1 + 0.3 * _ramp(count, size)
    return _paint(canvas, words, _uniform(0.25, 0.75, count, 2), _uniform(0.16, 0.3, count), shade).clamp(0, 1)


def posters(words, size=32):
    """The named shape alone, large and near the middle: easy enough for a miniature to draw cleanly."""
    count = len(words)
    place, radius = _uniform(0.44, 0.56, count, 2), _uniform(0.3, 0.38, count)
    return _paint(_backdrop(words, size), words, place, radius, 1 + 0.3 * _ramp(count, size)).clamp(0, 1)


def clips(words, frames, size=16):
    """(N, frames, 3, size, size): the named shape on a smooth random path."""
    count = len(words)
    pace = _uniform(0.6, 1.4, count, 1, 2) * (0.12 + 0.14 * words[:, 3, None, None])
    path = 0.5 + 0.27 * torch.sin(pace * torch.arange(frames)[:, None] + _uniform(0, 6.3, count, 1, 2))
    still = (_backdrop(words, size), words, _uniform(0.2, 0.3, count))
    canvas, words, radius = (part.repeat_interleave(frames, 0) for part in still)
    return _paint(canvas, words, path.flatten(0, 1), radius).clamp(0, 1).unflatten(0, (count, frames))
