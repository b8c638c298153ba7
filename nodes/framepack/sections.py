"""How a video divides into sections, and what each section is shown of the rest."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

FORWARD, INVERTED = "forward (F1)", "inverted"
FPS = 30
CHANNELS = 16
WINDOW = 9  # latent frames in a section
FRAMES_PER_LATENT = 4
HISTORY = 19  # latent frames that a section sees beside the start picture
COMPRESSION = (4, 2, 1, 1)  # of the token groups, in their order: far, near, clean, noisy
SECTION_SECONDS = WINDOW * FRAMES_PER_LATENT / FPS
MAX_SECONDS = 120


@dataclass(frozen=True)
class Section:
    frames: slice  # its place among the video's latent frames
    history: list[Tensor]  # far, near and clean latents
    frame_indices: list[int]  # for those and then the noisy frames


def section_count(seconds: float) -> int:
    if not 0 < seconds <= MAX_SECONDS:
        raise ValueError(
            f"seconds is {seconds:g}, and must be above 0 and at most {MAX_SECONDS}. "
            "For a longer video, continue this one through previous_video."
        )
    return max(1, math.floor(round(seconds / SECTION_SECONDS, 6) + 0.5))  # halves go up


def noisy_tokens(height: int, width: int) -> int:
    """For a latent of this size."""
    return WINDOW * (height // 2) * (width // 2)


def history_tokens(height: int, width: int) -> int:
    groups = zip((16, 2, 2), COMPRESSION, strict=False)
    return sum(frames // k * math.ceil(height / (2 * k)) * math.ceil(width / (2 * k)) for frames, k in groups)


def _blank(like: Tensor, frames: int) -> Tensor:
    return like.new_zeros(*like.shape[:2], frames, *like.shape[3:])


def forward_sections(video: Tensor, start: Tensor, known: int) -> Iterator[Section]:
    """F1's order. `video` holds `known` finished frames; the caller fills each section before the next."""
    for first in range(known, video.shape[2], WINDOW):
        past = video[:, :, max(0, first - HISTORY) : first]
        far, near, latest = torch.cat([_blank(past, HISTORY - past.shape[2]), past], 2).split([16, 2, 1], 2)
        indices = [*range(1, 19), 0, 19, *range(20, 20 + WINDOW)]
        yield Section(slice(first, first + WINDOW), [far, near, torch.cat([start, latest], 2)], indices)


def inverted_sections(video: Tensor, start: Tensor, end: Tensor | None) -> Iterator[Section]:
    """The end first, then back toward the start picture. The caller fills each section before the next."""
    count = video.shape[2] // WINDOW
    paddings = [3, *[2] * (count - 3), 1, 0] if count > 4 else list(reversed(range(count)))
    for done, padding in enumerate(paddings):
        stop = video.shape[2] - WINDOW * done
        future = video[:, :, stop : stop + HISTORY]
        following, near, far = torch.cat([future, _blank(future, HISTORY - future.shape[2])], 2).split([1, 2, 16], 2)
        if end is not None and not done:
            following = end
        gap = WINDOW * padding
        indices = [*range(gap + 13, gap + 29), gap + 11, gap + 12, 0, gap + 10, *range(gap + 1, gap + 10)]
        yield Section(slice(stop - WINDOW, stop), [far, near, torch.cat([start, following], 2)], indices)
