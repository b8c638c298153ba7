"""Lines up any two finished results, and compares them."""

from dataclasses import replace
from typing import Any

from comfy_api.latest import Input
from torch import Tensor

from .fidelity import Media, measure, view
from .sheet import Cell, Row, Sheet

Result = Any  # an IMAGE, a VIDEO or an AUDIO


def _read(result: Result, name: str) -> tuple[Media, float | None]:
    """With its frame rate, if it has one."""
    media, audio, frame_rate = Media(), None, None
    if isinstance(result, Input.Video):
        parts = result.get_components()
        media, audio, frame_rate = Media(parts.images, noun="frame"), parts.audio, float(parts.frame_rate)
    elif isinstance(result, Tensor) and result.ndim == 4:
        media = Media(result)
    elif hasattr(result, "keys") and "waveform" in result:
        audio = result
    else:
        raise ValueError(f"{name} is not a picture, a video or audio. Connect one; a latent needs VAE Decode first.")
    if audio is not None:
        media = replace(media, audio=audio["waveform"], sample_rate=audio["sample_rate"])
    if any(part is not None and not part.numel() for part in (media.pictures, media.audio)):
        raise ValueError(f"{name} is empty. Connect a result with at least one picture or some sound.")
    return media, frame_rate


def _aligned_pictures(a: Tensor, b: Tensor, noun: str, notes: list[str]) -> tuple[Tensor, Tensor]:
    if a.shape[1:3] != b.shape[1:3]:
        raise ValueError(
            f"reference is {a.shape[2]}×{a.shape[1]} and result is {b.shape[2]}×{b.shape[1]}. "
            "Take both from the same stage, or bring one to the other's size with Upscale Image."
        )
    count, channels = min(len(a), len(b)), min(a.shape[3], b.shape[3])
    if len(a) != len(b):
        notes.append(f"The numbers of {noun}s differ ({len(a)} and {len(b)}): compared up to {noun} {count}.")
    if a.shape[3] != b.shape[3]:
        notes.append(f"The pictures have {a.shape[3]} and {b.shape[3]} channels: compared in the first {channels}.")
    return a[:count, ..., :channels], b[:count, ..., :channels]


def _aligned_audio(a: Tensor, b: Tensor, rates: tuple[int, int], notes: list[str]) -> tuple[Tensor, Tensor]:
    if rates[0] != rates[1]:
        from torchaudio.functional import resample

        b = resample(b.float(), rates[1], rates[0])
        notes.append(f"The result's sound was resampled from {rates[1]} Hz to the reference's {rates[0]} Hz.")
    if a.shape[1] != b.shape[1]:
        notes.append(f"The sounds have {a.shape[1]} and {b.shape[1]} channels: both were mixed to mono.")
        a, b = a.mean(1, keepdim=True), b.mean(1, keepdim=True)
    count, length = min(len(a), len(b)), min(a.shape[2], b.shape[2])
    if len(a) != len(b):
        notes.append(f"The numbers of sounds differ ({len(a)} and {len(b)}): compared up to sound {count}.")
    if a.shape[2] != b.shape[2]:
        first, second = (one.shape[2] / rates[0] for one in (a, b))
        notes.append(f"The sounds last {first:.3f} s and {second:.3f} s: the longer one's end was left out.")
    return a[:count, :, :length], b[:count, :, :length]


def compare_results(reference: Result, result: Result) -> Sheet:
    (a, a_fps), (b, b_fps) = _read(reference, "reference"), _read(result, "result")
    notes: list[str] = []
    pictures: tuple[Tensor | None, ...] = (None, None)
    audio: tuple[Tensor | None, ...] = (None, None)
    noun = a.noun if a_fps else b.noun
    if a.pictures is not None and b.pictures is not None:
        pictures = _aligned_pictures(a.pictures, b.pictures, noun, notes)
    if a.audio is not None and b.audio is not None and a.sample_rate and b.sample_rate:
        audio = _aligned_audio(a.audio, b.audio, (a.sample_rate, b.sample_rate), notes)
    if pictures[0] is None and audio[0] is None:
        raise ValueError("One input has only pictures and the other only sound. Connect two results of one kind.")
    for part, left, right in (("pictures", a.pictures, b.pictures), ("sound", a.audio, b.audio)):
        if (left is None) != (right is None):
            notes.append(f"Only the {'result' if left is None else 'reference'} has {part}: left out.")
    if a_fps and b_fps and f"{a_fps:g}" != f"{b_fps:g}":
        notes.append(f"The videos run at {a_fps:g} and {b_fps:g} fps: frames were paired by number, not by time.")
    a, b = (Media(*parts, a.sample_rate, noun) for parts in zip(pictures, audio, strict=True))
    fidelity = measure(b, a)
    cells = [Cell("reference", [], view(a, fidelity.worst)), Cell("result", fidelity.figures, view(b, fidelity.worst))]
    return Sheet([Row(cells, fidelity.worst)], notes)
