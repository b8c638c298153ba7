"""How a video divides into sections, and what each section is shown of the rest."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

FORWARD, INVERTED = "forward (F1)", "inverted"
FPS = 30
CHANNELS = 16
WINDOW = 9  # latent frames in a section, as FramePack was trained
MAX_WINDOW = 33
FRAMES_PER_LATENT = 4
HISTORY = 19  # latent frames that a section sees beside the start picture
COMPRESSION = (4, 2, 1, 1)  # of the token groups, in their order: far, near, clean, noisy
MAX_SECONDS = 120


@dataclass(frozen=True)
class Section:
    frames: slice  # its place among the video's latent frames
    history: list[Tensor]  # far, near and clean latents
    frame_indices: list[int]  # for those and then the noisy frames


def seconds_of(latent_frames: int) -> float:
    return latent_frames * FRAMES_PER_LATENT / FPS


def section_count(seconds: float, window: int = WINDOW) -> int:
    """The nearest whole number of sections, and at least one. Halves go up."""
    return max(1, math.floor(round(seconds / seconds_of(window), 6) + 0.5))


def token_count(latent: Tensor) -> int:
    frames, height, width = latent.shape[2:]
    return frames * (height // 2) * (width // 2)


def history_tokens(height: int, width: int) -> int:
    groups = zip((16, 2, 2), COMPRESSION, strict=False)
    return sum(frames // k * math.ceil(height / (2 * k)) * math.ceil(width / (2 * k)) for frames, k in groups)


def blank(like: Tensor, frames: int) -> Tensor:
    return like.new_zeros(*like.shape[:2], frames, *like.shape[3:])


def forward_sections(video: Tensor, known: int, window: int, start: Tensor) -> Iterator[Section]:
    """F1's order. `video` opens with `known` finished frames; the caller fills each section before the next."""
    for first in range(known, video.shape[2], window):
        past = video[:, :, max(0, first - HISTORY) : first]
        far, near, latest = torch.cat([blank(past, HISTORY - past.shape[2]), past], 2).split([16, 2, 1], 2)
        indices = [*range(1, 19), 0, 19, *range(20, 20 + window)]
        yield Section(slice(first, first + window), [far, near, torch.cat([start, latest], 2)], indices)


def inverted_sections(video: Tensor, known: int, window: int, start: Tensor, end: Tensor | None) -> Iterator[Section]:
    """The end first, then back toward the `known` opening frames. The caller fills each section before the next."""
    count = (video.shape[2] - known) // window
    paddings = [3, *[2] * (count - 3), 1, 0] if count > 4 else list(reversed(range(count)))
    for done, padding in enumerate(paddings):
        stop = video.shape[2] - window * done
        future = video[:, :, stop : stop + HISTORY]
        following, near, far = torch.cat([future, blank(future, HISTORY - future.shape[2])], 2).split([1, 2, 16], 2)
        if end is not None and not done:
            following = end
        after = window * (padding + 1) + 1  # the following frame's index
        indices = [*range(after + 3, after + 19), after + 1, after + 2, 0, after, *range(after - window, after)]
        yield Section(slice(stop - window, stop), [far, near, torch.cat([start, following], 2)], indices)
