"""Measures two saved files against each other: a frame at a time, and on the CPU, as another job may be running."""

import mimetypes
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
import torch
from PIL import Image, ImageSequence

from .fidelity import audio_snr, decibels

_KINDS = {".webp": "image", ".flac": "audio", ".opus": "audio", ".webm": "video"}  # which some systems do not know


@dataclass(frozen=True)
class Closeness:
    size: tuple[int, int] | None  # of the pictures
    psnr: float | None
    audio_snr: float | None


def kind_of(path: Path) -> str | None:
    """ "image", "video" or "audio", if it is any."""
    kind = _KINDS.get(path.suffix.lower()) or (mimetypes.guess_type(path.name)[0] or "").split("/")[0]
    return kind if kind in ("image", "video", "audio") else None


def _frames(path: Path) -> Iterator[np.ndarray]:
    if kind_of(path) == "image":
        with Image.open(path) as image:
            yield from (np.array(frame.convert("RGB")) for frame in ImageSequence.Iterator(image))
    elif kind_of(path) == "video":
        with av.open(str(path)) as container:
            yield from (frame.to_ndarray(format="rgb24") for frame in container.decode(video=0))


def _sound(path: Path) -> torch.Tensor | None:
    if kind_of(path) == "image":
        return None
    with av.open(str(path)) as container:
        if not container.streams.audio:
            return None
        planar = av.AudioResampler("fltp")
        pieces = [piece.to_ndarray() for frame in container.decode(audio=0) for piece in planar.resample(frame)]
    return torch.from_numpy(np.concatenate(pieces, axis=1))[None] if pieces else None


def closeness(result: Path, reference: Path) -> Closeness:
    errors, size = [], None
    for a, b in zip(_frames(result), _frames(reference), strict=False):
        if a.shape != b.shape:
            raise ValueError("the two differ in size")
        difference = np.subtract(a, b, dtype=np.int16).ravel()
        errors.append(np.einsum("i,i", difference, difference, dtype=np.int64) / difference.size / 255**2)
        size = a.shape[1], a.shape[0]
    snr = None
    if (sound := _sound(result)) is not None and (original := _sound(reference)) is not None:
        length = min(sound.shape[2], original.shape[2])
        snr = audio_snr(sound[..., :length], original[..., :length], decoded=True)
    return Closeness(size, decibels(float(np.mean(errors))) if errors else None, snr)
